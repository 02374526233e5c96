"""Word from libvirtd that a domain or a device has changed."""

import functools
import threading
from collections.abc import Callable

from nova_mig.systems.libvirt.libvirt_link import Link, module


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

    def listen(self) -> None:
        """Costs nothing while the connection lasts, and makes a new one after that."""
        _run_event_loop()
        self._link.call(self._subscribe)

    def close(self) -> None:
        self._link.close()

    def _subscribe(self) -> None:
        libvirt, connection, undo = module(), self._link.connection, self._link.before_close
        if undo:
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
