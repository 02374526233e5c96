"""The real commands on a cloud in memory. Each is a coroutine that pauses at every request."""

import contextlib
import email.utils
import functools
import importlib
import io
import json
import logging
import os
import sys
import threading
from types import SimpleNamespace
from unittest import mock

import greenlet
from keystoneauth1.session import Session as KeystoneSession

from nova_mig.cmd import main
from nova_mig.systems.linux import signals
from nova_mig.systems.linux.timer import Timer
from nova_mig.systems.openstack import fleet_placement, http
from tests.life.fleet.compute import Fault
from tests.life.placement import Refused
from tests.life.runs import Killed

_parser = functools.cache(main.make_parser)
_LOG = logging.getLogger("nova_mig")
_WRITERS = ("make-room", "vacate", "reopen", "balance", "clean", "release", "sync")
_CONFIG = SimpleNamespace(
    get_interface=lambda *_: None, get_region_name=lambda *_: None, get_endpoint=lambda *_: None
)


class _InTurn:
    """In the place of a pool of threads, which could not pause."""

    map = staticmethod(map)

    def __init__(self, workers):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def submit(self, call, *args):
        result = call(*args)
        return SimpleNamespace(result=lambda: result)

    def shutdown(self, **more):
        pass


@contextlib.contextmanager
def without_threads_or_sleep():
    with (
        mock.patch.object(fleet_placement, "ThreadPoolExecutor", _InTurn),
        mock.patch.object(http, "_pause", lambda attempt: 0),
        mock.patch.object(signals, "stop_on_signals", lambda: greenlet.getcurrent().command.stop),
    ):
        yield


class Session(KeystoneSession):
    """In the place of keystoneauth's. spoil is asked before each request what becomes of it."""

    def __init__(self, cloud, by, spoil=lambda method, url, body: None):
        # The admins share one user of Keystone's, but carol, who migrates by hand, has her own.
        access = SimpleNamespace(user_id="admin", username="admin", role_names=["admin"])
        access.system_scoped = True
        super().__init__(SimpleNamespace(get_access=lambda session: access))
        self._cloud, self._by, self._spoil = cloud, by, spoil

    def get_endpoint(self, *auth, **filters):
        return "memory:///placement"

    @property
    def connection(self):
        return SimpleNamespace(session=self, config=_CONFIG)

    def request(self, url, method, **more):
        cloud, body = self._cloud, more.get("json")
        if (fate := self._spoil(method, url, body)) == "request lost":
            raise OSError("connection refused")
        headers, status = {"Date": email.utils.formatdate(cloud.clock.now, usegmt=True)}, 200
        try:
            if (service := more["endpoint_filter"]["service_type"]) == "identity":
                answer = cloud.compute.keystone.answer(method, url, body)
            elif service == "placement":
                answer = cloud.placement.answer(method, url, body)
            else:
                is_away = fate == "cell away"
                answer = cloud.api.answer(method, url, body, by=self._by, cell_is_away=is_away)
                headers["x-openstack-request-id"] = answer if method == "POST" else ""
        except Refused as refusal:
            answer, (status,) = {}, refusal.args
        except Fault as fault:
            answer, status = {"fault": {"message": fault.args[1]}}, fault.args[0]
        if fate == "answer lost":
            raise OSError("connection reset")
        content = json.dumps(answer).encode()
        return SimpleNamespace(
            status_code=status, ok=status == 200, content=content, headers=headers
        )


class Command(Timer):
    """One run. witness is told of each write before it is made, and of each wait."""

    def __init__(self, cloud, admin, words, witness=None, skew=0):
        self.cloud, self.admin, self.words, self._skew = cloud, admin, tuple(words), skew
        self.record, self.stop = cloud.folder / admin, threading.Event()
        self.status, self.is_waiting, self.requests = None, False, []
        self.began = cloud.clock.now
        self.spoil = lambda method, url, body: None
        self._witness, self._streams, self._handlers = witness, (io.StringIO(), io.StringIO()), []
        self._coroutine = greenlet.greenlet(self._run)
        self._coroutine.command = self

    def _run(self):
        def run():
            size = 2 if self.words[0] in ("hold", "quota") else 1
            writes = self.words[size - 1] in _WRITERS
            own = [f"--record={self.record}"] * writes
            args = _parser().parse_args([*self.words[:size], *own, *self.words[size:]])
            session = Session(self.cloud, self.admin, self._pause)
            fleet = importlib.import_module("nova_mig.cmd.fleet")
            try:
                return fleet.run(args, session.connection, self)
            except OSError as error:  # guarded would take it for a failure of the output.
                raise RuntimeError("an error that names no cause and no fix") from error

        with contextlib.suppress(Killed):
            self.status = main.guarded(run)

    def _pause(self, method, url, body):
        self._coroutine.parent.switch()
        self.requests.append((method, url, body))
        fate = self.spoil(method, url, body)
        if method != "GET" and fate != "request lost" and self._witness:
            self._witness.before_a_write(self, url, body)
        return fate

    def now(self):
        return self.cloud.clock.now + self._skew

    def monotonic(self):
        return self.cloud.clock.now

    def wait(self, stop, seconds):
        self.is_waiting, until = True, self.monotonic() + seconds
        while self.monotonic() < until and not stop.is_set():
            self._coroutine.parent.switch()
        self.is_waiting = False
        if self._witness:
            self._witness.before_a_look(self)
        return stop.is_set()

    @property
    def has_ended(self):
        return self._coroutine.dead

    @property
    def out(self):
        return self._streams[0].getvalue()

    @property
    def err(self):
        return self._streams[1].getvalue()

    @property
    def json(self):
        return json.loads(self.out or "{}")

    @contextlib.contextmanager
    def _own_process(self):
        kept = sys.stdout, sys.stderr, _LOG.handlers, _LOG.propagate, _LOG.level
        sys.stdout, sys.stderr = self._streams
        _LOG.handlers, _LOG.propagate = self._handlers, False
        _LOG.setLevel(logging.INFO)
        try:
            with mock.patch.dict(os.environ, SUDO_USER=self.admin), without_threads_or_sleep():
                yield
        finally:
            self._handlers = _LOG.handlers
            sys.stdout, sys.stderr, _LOG.handlers, _LOG.propagate = kept[:4]
            _LOG.setLevel(kept[4])

    def go_on(self, requests=10_000, until=lambda: False):
        """Until it has made so many requests, waits, or ends."""
        with self._own_process():
            for _ in range(requests):
                if self.has_ended or until():
                    return
                self._coroutine.switch()
                if self.is_waiting:
                    return

    def kill(self):
        with self._own_process():
            self._coroutine.throw(Killed if self._coroutine else greenlet.GreenletExit)

    def finish(self, until=lambda: False):
        """With the cloud going on meanwhile."""
        for _ in range(3000):
            self.go_on(until=until)
            if self.has_ended or until():
                return self
            self.cloud.pass_time()
        raise AssertionError(f"it never ends: {self.err}")
