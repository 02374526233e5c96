"""Where a plan is carried out: what the executor needs of a host, and the real one."""

import contextlib
import threading
from collections.abc import Sequence
from typing import Protocol

from nova_mig.conf.options import Options
from nova_mig.errors import Error
from nova_mig.host.actions import hardware, mdevs, providers
from nova_mig.host.history import History
from nova_mig.host.observe import Observer
from nova_mig.model.gpu import Gpu, Vgpu
from nova_mig.model.host import Host
from nova_mig.model.intents import Intents
from nova_mig.model.last_seen import LastSeen
from nova_mig.model.nova import Remembered
from nova_mig.model.placement import Provider, Retired
from nova_mig.model.step import Step
from nova_mig.systems.linux import systemd
from nova_mig.systems.linux.timer import Timer


class Site(Protocol):
    @property
    def options(self) -> Options: ...
    @property
    def timer(self) -> Timer: ...
    def lock(self) -> contextlib.AbstractContextManager[None]: ...
    def look(self, reuse: Sequence[Gpu] = ()) -> Host:
        """The cards in reuse are not asked again."""

    def arriving(self, host: Host) -> set[str]:
        """The servers that are being built here, or moved here."""

    def nova_is_starting(self) -> bool: ...
    def take(self, host: Host, step: Step, stop: threading.Event) -> None:
        """Raises StalePlan if the host is not as the step expects, and Unavailable if it fails."""

    def save_intents(self, old: Intents, new: Intents) -> None: ...
    def save_last_seen(self, record: LastSeen) -> bool: ...
    def remember_nova(self, host: Host) -> None:
        """If Placement has answered, keeps what nova-compute shows only while it runs."""

    def warn_once(self, error: Error) -> None: ...


class LiveHost:
    def __init__(self, observer: Observer, by: str = "command") -> None:
        self.observer, self.options = observer, observer.options
        self.systems, self.timer = observer.systems, observer.systems.timer
        self._history = History(self.options.state_dir, by)

    def lock(self) -> contextlib.AbstractContextManager[None]:
        return self.systems.lock(self.options.lock_timeout)

    def look(self, reuse: Sequence[Gpu] = ()) -> Host:
        systemd.feed_watchdog()
        host = self.observer.observe(reuse=reuse)
        self.systems.keep_notes(self.observer.found.notes, host)
        return host

    def arriving(self, host: Host) -> set[str]:
        assert host.tree
        claimed = set(self.observer.placement.consumers(host.tree.root_uuid))
        return claimed - {d.uuid for d in self.observer.libvirt.domains() if not d.arriving}

    def nova_is_starting(self) -> bool:
        systemd.feed_watchdog()
        found = self.systems.find_nova(self.options)
        self.systems.keep_notes(found.notes, None)
        return found.nova.starting

    def take(self, host: Host, step: Step, stop: threading.Event) -> None:
        systemd.feed_watchdog()
        target = step.target
        with self._history.recording(host, step):
            if isinstance(target, Vgpu):
                mdevs.take(
                    self.systems, self.observer.libvirt, host, step, self.options.gpu_timeout
                )
            elif isinstance(target, Provider | Retired):
                providers.take(self.observer.placement, host, step, self.timer.now())
            else:
                hardware.take(self.systems, host, step, self.options, stop)

    def save_intents(self, old: Intents, new: Intents) -> None:
        self.observer.store.save_intents(new)
        self._history.note_drains(old, new)
        for card in old.cards_that_differ(new):
            self.systems.half_made(card).unlink(missing_ok=True)

    def save_last_seen(self, record: LastSeen) -> bool:
        return self.observer.store.save_last_seen(record)

    def remember_nova(self, host: Host) -> None:
        if host.tree and host.nova.started_at is not None:
            certificates = ""
            with contextlib.suppress(OSError):  # A folder of them, or its container has stopped.
                certificates = self.observer.found.authorities.certificates()
            store = self.observer.store
            certificates = certificates or store.nova().certificates
            store.save_nova(Remembered(host.nova.detected_release, certificates))

    def warn_once(self, error: Error) -> None:
        self.observer.store.warn_once(error)
