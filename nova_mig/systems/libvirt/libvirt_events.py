"""Word from libvirtd that a domain or a device has changed."""

import functools
import threading
from collections.abc import Callable

from nova_mig.errors import Unavailable
from nova_mig.systems.libvirt.libvirt_link import Link, module

_WATCH_SECONDS = 0.5
_MOST_FAILURES = 120  # After so many, the agent's passes try again, less and less often.


@functools.cache
def _run_event_loop() -> None:
    libvirt = module()
    libvirt.virEventRegisterDefaultImpl()

    def run() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    threading.Thread(target=run, name="libvirt events", daemon=True).start()


class Events:
    def __init__(self, uri: str, seconds: float, wake: Callable[[], None]) -> None:
        self._link, self._wake = Link(uri, seconds), wake
        self._closed = threading.Event()
        self._watcher: threading.Thread | None = None
        self.have_resumed = False  # After a daemon's restart, which also spoils other connections.

    def listen(self) -> None:
        """Costs one call while the connection lasts, and makes a new one after that."""
        _run_event_loop()
        self._link.call(self._subscribe)
        if not (self._watcher and self._watcher.is_alive()):
            self._watcher = threading.Thread(target=self._watch, name="libvirt watch", daemon=True)
            self._watcher.start()

    def close(self) -> None:
        self._closed.set()
        self._link.close()

    def _watch(self) -> None:
        """Nothing tells us when virtnodedevd restarts, and its events just end.

        virtqemud relays them over a connection of its own, which it never opens again.
        """
        failures = 0
        while failures < _MOST_FAILURES and not self._closed.wait(_WATCH_SECONDS):
            try:
                self._link.call(self._subscribe)
            except Unavailable:
                failures += 1
                continue
            if failures:
                failures, self.have_resumed = 0, True
                self._wake()

    def _subscribe(self) -> None:
        libvirt, connection, undo = module(), self._link.connection, self._link.before_close
        if undo:
            connection.numOfDevices("mdev")
            return

        def changed(*details: object) -> None:
            self._wake()

        connection.registerCloseCallback(changed, None)
        undo.append(connection.unregisterCloseCallback)
        for kind in (
            libvirt.VIR_DOMAIN_EVENT_ID_LIFECYCLE,
            libvirt.VIR_DOMAIN_EVENT_ID_DEVICE_ADDED,
            libvirt.VIR_DOMAIN_EVENT_ID_DEVICE_REMOVED,
        ):
            number = connection.domainEventRegisterAny(None, kind, changed, None)
            undo.append(functools.partial(connection.domainEventDeregisterAny, number))
        kind = libvirt.VIR_NODE_DEVICE_EVENT_ID_LIFECYCLE
        number = connection.nodeDeviceEventRegisterAny(None, kind, changed, None)
        undo.append(functools.partial(connection.nodeDeviceEventDeregisterAny, number))
