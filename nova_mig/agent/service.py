"""The loop: when to make a pass, and what to do about signals and failures."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable

from nova_mig.agent import logs
from nova_mig.agent.exporter import Exporter
from nova_mig.agent.findings_log import FindingsLog
from nova_mig.agent.metrics import Metrics
from nova_mig.agent.publisher import Publisher
from nova_mig.agent.quarantine import Quarantine
from nova_mig.agent.reconciler import Reconciler
from nova_mig.agent.timers import Backoff
from nova_mig.conf.options import Options
from nova_mig.errors import Error, Exit, Unavailable
from nova_mig.host.apply import Outcome
from nova_mig.host.host_systems import THIS_HOST
from nova_mig.host.observe import Observer
from nova_mig.host.site import LiveHost
from nova_mig.systems.libvirt.libvirt_events import Events
from nova_mig.systems.linux import runtime, signals, systemd
from nova_mig.systems.nova import nova_files

LOG = logging.getLogger(__name__)
_TICK_SECONDS = 0.5  # Between looks at nova.conf, which also catch an edit through a bind mount.
_GATHER_SECONDS = 0.2  # Events come in bursts.
_WRITING_SECONDS = 1  # A file that has just changed may be half written.
_LONGEST_BACKOFF_SECONDS = 60


class Agent:
    def __init__(self, load: Callable[[], Options], *, debug: bool = False) -> None:
        self._load, self._debug = load, debug
        self._stop, self._reload, self._wake = (threading.Event() for _ in range(3))
        self._findings, self._metrics = FindingsLog(), Metrics()
        self._reconciler = Reconciler(self._stop, self._findings)
        self._quarantine = Quarantine(self._wake.set)
        self._exporter, self._publisher = Exporter(self._metrics), Publisher()
        self._observer: Observer | None = None
        self._events: Events | None = None
        self._listening = False
        self._status = Exit.FAILED  # Of the last pass.
        self._backoff: Backoff | None = None
        self._configure()

    def _configure(self) -> None:
        options = self._load()
        options.declared()  # A mistake there must leave the former options in place.
        logs.set_up(options, self._debug)
        self._options, self._metrics.repairs = options, options.repairs
        self._quarantine.usage = bool(options.metrics_port or options.metrics_textfile)
        self._reconciler.configure(options)
        self._disconnect()

    def run(self, *, once: bool = False) -> int:
        THIS_HOST.require_root()
        with runtime.lock("agent", 0, "another nova-mig-agent runs on this host. Stop it first."):
            signals.relay((signal.SIGHUP, signal.SIGINT, signal.SIGTERM), self._on_signal)
            LOG.info("Started in %s mode.", self._options.conf.mode)
            if once:
                self.make_pass()
                return self._status
            self._exporter.update(self._options)
            systemd.notify("READY=1")
            while not self._stop.is_set():
                if self._reload.is_set():
                    self._reconfigure()
                self._sleep(self.make_pass())
            systemd.notify("STOPPING=1")
            LOG.info("Stopped.")
        return Exit.DONE

    def _on_signal(self, number: int) -> None:
        (self._reload if number == signal.SIGHUP else self._stop).set()
        self._wake.set()

    def _reconfigure(self) -> None:
        self._reload.clear()
        try:
            self._configure()
            LOG.info("Reloaded, in %s mode.", self._options.conf.mode)
        except Error as error:
            LOG.error("Not reloaded, so the former options stand: %s", error)

    def _disconnect(self) -> None:
        for link in (self._observer, self._events):
            if link:
                link.close()
        self._observer = self._events = None

    def _files_changed(self) -> bool:
        conf = self._observer.conf if self._observer else None
        return conf is not None and nova_files.changed_at(conf.watched) != conf.changed_at

    def _connect(self) -> LiveHost:
        """Anew when libvirt has restarted, or when nova.conf, with the credentials, has changed."""
        if self._files_changed() or (self._events and self._events.were_cut):
            self._disconnect()
        if self._observer is None or self._events is None:
            options = self._options
            self._observer = Observer(options, self._quarantine.read, aggregates=True)
            self._observer.opens_cards_without_vfs = False
            self._site = LiveHost(self._observer, "agent")
            uri = self._observer.libvirt_uri
            self._events = Events(uri, options.libvirt_timeout, self._wake.set)
        self._listening = False
        with contextlib.suppress(Unavailable):  # The observation reports it.
            self._events.listen()
            self._listening = True
        return self._site

    def make_pass(self) -> float:
        """Returns the seconds until the next."""
        started, seconds = time.monotonic(), self._options.interval
        outcome: Outcome | None = None
        self._status = Exit.FAILED
        systemd.feed_watchdog()
        try:
            outcome = self._reconciler.run(self._connect(), self._metrics.observed)
            seconds = self._reconciler.next_pass(outcome)
            card_providers = self._site.observer.placement.card_providers
            if not self._publisher.update(
                card_providers, outcome.after, publish=self._options.publish
            ):
                seconds = min(seconds, _WRITING_SECONDS)
            elif not (outcome.failures or outcome.after.unchecked or self._publisher.trouble):
                self._status = Exit.ERRORS_REMAIN if outcome.after.errors else Exit.DONE
            self._findings.recovered()
        except Error as error:
            self._findings.failure(str(error))
            self._disconnect()
        except Exception as error:  # A restart would meet the same host, and forget its clocks.
            if self._findings.failure(f"{type(error).__name__}, which is a bug in nova-mig."):
                LOG.exception("Please report this:")
            self._disconnect()
        self._metrics.passed(outcome, time.monotonic() - started)
        self._exporter.update(self._options)
        systemd.notify(f"STATUS={_status(outcome)}")
        LOG.debug("The pass took %.2f s.", time.monotonic() - started)
        seen = outcome and not outcome.after.host.unchecked
        # libvirtd can come up between the subscription and the observation.
        if seen and self._listening:
            self._backoff = None
            return seconds
        self._backoff = self._backoff or Backoff()
        self._backoff.fail(_LONGEST_BACKOFF_SECONDS)
        return min(seconds, self._backoff.left) if seen else self._backoff.left

    def _is_wished_for(self) -> bool:
        if self._observer is None or not (
            self._options.accept_layouts or self._options.accept_drains
        ):
            return False
        return self._publisher.has_news(self._observer.placement.card_providers)

    def _sleep(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        listen_at = time.monotonic() + self._options.wish_interval
        while (left := due - time.monotonic()) > 0 and not self._files_changed():
            systemd.feed_watchdog()
            if self._wake.wait(min(left, _TICK_SECONDS)):
                self._stop.wait(_GATHER_SECONDS)
                break
            if listen_at <= time.monotonic() < due:
                listen_at = time.monotonic() + self._options.wish_interval
                if self._is_wished_for():
                    break
        self._wake.clear()
        if self._observer and self._files_changed():
            watched, before = self._observer.conf.watched, None
            while before != (before := nova_files.changed_at(watched)):
                if self._stop.wait(_WRITING_SECONDS):
                    break


def _status(outcome: Outcome | None) -> str:
    if outcome is None:
        return "The last pass failed. See the log."
    after = outcome.after
    unseen = ", ".join(entry.subject for entry in after.unchecked)
    return f"Errors: {len(after.errors)}." + (f" Not checked: {unseen}." if unseen else "")
