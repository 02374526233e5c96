"""Runs the real commands and the real agent on the host in memory, and disturbs them."""

import contextlib
import functools
import importlib
import io
import json
import logging
import resource
import shutil
import threading
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

from nova_mig.agent.findings_log import FindingsLog
from nova_mig.agent.publisher import Publisher
from nova_mig.agent.reconciler import Reconciler
from nova_mig.cmd import main
from nova_mig.conf import options
from nova_mig.host.observe import Observer
from nova_mig.host.site import LiveHost
from nova_mig.systems.linux import deadline
from tests.life.oracle import require
from tests.life.systems import MemorySystems, PlacementAdapter, parsed

_parser = functools.cache(main.make_parser)
_MOST_MOMENTS = 50_000


class Killed(BaseException):
    pass


@dataclass
class Run:
    status: int | None = None  # None if it was killed.
    out: str = ""
    err: str = ""
    is_disturbed: bool = False

    @property
    def json(self):
        return json.loads(self.out or "{}")


class Runs:
    """It is the witness of MemorySystems."""

    def __init__(self, host, nova, oracle, folder):
        self._host, self._oracle = host, oracle
        self.folder, self.state_dir, self._run_dir = folder, folder / "state", folder / "run"
        self._conf, self._text = folder / "nova-mig.conf", None
        self._run_dir.mkdir()
        self._systems = MemorySystems(host, nova, self, self._run_dir)
        self._agent = None
        self.writes = []  # Those of the last run.
        self._upset, self._moments, self._run = None, 0, Run()

    def upset(self, moments, after, act):
        """In the next run, calls act once so many moments of those kinds have passed."""
        self._upset = SimpleNamespace(moments=moments, left=after, act=act)

    def moment(self, kind):
        self._moments += 1
        require(self._moments < _MOST_MOMENTS, "a run never ends", self.writes[-3:])
        upset = self._upset
        if upset is None or kind not in upset.moments:
            return None
        upset.left -= 1
        if upset.left >= 0:
            return None
        self._upset, self._run.is_disturbed = None, True
        return upset.act()

    @contextlib.contextmanager
    def writing(self, what, card=None, provider=None):
        self.moment("write" if card else "request")
        self.writes.append(what)
        with self._oracle.watching(what, card, provider):
            yield

    def stop_agent(self):
        self._agent = None

    def power_off(self):
        self.stop_agent()
        shutil.rmtree(self._run_dir)
        self._run_dir.mkdir()

    def stored(self):
        return {path.name: path.read_bytes() for path in self.state_dir.glob("*.json")}

    def command(self, *words):
        def run():
            args = _parser().parse_args([*words, "--config-file", str(self._conf), "--format=json"])
            return importlib.import_module(f"nova_mig.cmd.{args.module}").run(args, self._systems)

        return self._guarded(run)

    def fleet_command(self, *words):
        config = SimpleNamespace(
            get_interface=lambda *_: None,
            get_region_name=lambda *_: None,
            get_endpoint=lambda *_: None,
        )
        connection = SimpleNamespace(session=PlacementAdapter(self._host, self), config=config)

        def run():
            args = _parser().parse_args([*words, "--format=json", f"--record={self.folder}"])
            fleet = importlib.import_module("nova_mig.cmd.fleet")
            return fleet.run(args, connection, self._systems.timer)

        return self._guarded(run)

    def agent_pass(self):
        def run():
            self._agent = agent = self._agent or self._new_agent()
            outcome = agent.reconciler.run(agent.site, lambda result: None)
            after, self.next_pass = outcome.after, agent.reconciler.next_pass(outcome)
            card_providers, publish = (
                agent.site.observer.placement.card_providers,
                agent.site.options.publish,
            )
            agent.publisher.update(card_providers, after, publish=publish)
            findings = [{"code": found.code, "message": found.message} for found in after.findings]
            print(json.dumps({"findings": findings, "deferred": outcome.deferred}))
            return 1 if after.unchecked else 3 if after.errors or after.doubt else 0

        run = self._guarded(run)
        if run.status is None:
            self.stop_agent()
        return run

    def _new_agent(self):
        loaded = options.load([str(self._conf)])
        observer = Observer(loaded, aggregates=True, systems=self._systems)
        observer.opens_cards_without_vfs = False
        reconciler = Reconciler(threading.Event(), FindingsLog(), self._systems.timer)
        reconciler.configure(loaded)
        site = LiveHost(observer, "agent")
        site.look()  # The first look has nova.conf as it was when the agent started.
        return SimpleNamespace(site=site, reconciler=reconciler, publisher=Publisher())

    def _guarded(self, run):
        host = self._host
        if (text := host.our_conf.text(state_dir=self.state_dir)) != self._text:
            self._conf.write_text(text)
            self._text, self._agent = text, None
        parsed(host.nova_conf.text)
        self.writes, self._moments, self._run = [], 0, Run()
        out, err, log = io.StringIO(), io.StringIO(), logging.getLogger("nova_mig")
        kept = log.handlers, log.propagate, log.level
        try:
            with (
                contextlib.redirect_stdout(out),
                contextlib.redirect_stderr(err),
                _full_disk() if "disk" in host.down else contextlib.nullcontext(),
                contextlib.suppress(Killed),
                # Nothing in memory hangs, and a thread for each request takes a tenth of the time.
                mock.patch.object(deadline, "within", lambda seconds, call, complaint: call()),
            ):
                self._run.status = main.guarded(functools.partial(_without_raw_errors, run))
        finally:
            log.handlers, log.propagate = kept[:2]
            log.setLevel(kept[2])
            self._upset = None
            self._run.out, self._run.err = out.getvalue(), err.getvalue()
        return self._run

    @property
    def last(self):
        return self._run


def _without_raw_errors(run):
    """guarded would take one for a failure of the output, and close ours."""
    try:
        return run()
    except OSError as error:
        raise RuntimeError("an error that names no cause and no fix") from error


@contextlib.contextmanager
def _full_disk():
    """Python ignores the signal, so each write to a file fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
