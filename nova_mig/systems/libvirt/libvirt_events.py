"""Word from libvirtd that a domain or a device has changed."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable

from nova_mig.errors import Unavailable
from nova_mig.systems.libvirt.libvirt_link import Link, module

_RETRY_SECONDS = 0.5
_MOST_RETRIES = 120  # After so many, the agent's passes try again, less and less often.


@functools.cache
def _run_event_loop() -> None:
    libvirt = module()
    libvirt.virEventRegisterDefaultImpl()

    def run() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    threading.Thread(target=run, name="libvirt events", daemon=True).start()


def devices_uri(uri: str) -> str:
    """The URI of the node-device driver that is beside this hypervisor's."""
    return re.sub(r"^qemu\b", "nodedev", uri).replace("/virtqemud-sock", "/virtnodedevd-sock")


class Events:
    def __init__(self, uri: str, seconds: float, wake: Callable[[], None]) -> None:
        self._domains, self._wake = Link(uri, seconds), wake
        # virtqemud would relay these. But it does not tell us when virtnodedevd restarts, never
        # relays again, and can crash when such a subscription ends.
        self._devices = Link(devices_uri(uri), seconds)
        self._closed = threading.Event()
        self._retrying: threading.Thread | None = None
        self.were_cut = False  # By a daemon's restart, which also spoils other connections.

    def listen(self) -> None:
        """Costs no call while the connections last, and makes new ones after that."""
        _run_event_loop()
        try:
            self._subscribe()
        except Unavailable:
            if not (self._retrying and self._retrying.is_alive()):
                self._retrying = threading.Thread(target=self._retry, name="libvirt", daemon=True)
                self._retrying.start()
            raise

    def close(self) -> None:
        self._closed.set()
        self._domains.close()
        self._devices.close()

    def _retry(self) -> None:
        """Starts a pass as soon as the daemons are back."""
        for _ in range(_MOST_RETRIES):
            if self._closed.wait(_RETRY_SECONDS):
                return
            with contextlib.suppress(Unavailable):
                self._subscribe()
                self._wake()
                return

    def _subscribe(self) -> None:
        self._domains.call(self._subscribe_to_domains)
        self._devices.call(self._subscribe_to_devices)

    def _subscribe_to_domains(self) -> None:
        libvirt, connection, undo = module(), self._domains.connection, self._domains.before_close
        if undo:
            return
        self._hear_the_end_of(self._domains)
        for kind in (
            libvirt.VIR_DOMAIN_EVENT_ID_LIFECYCLE,
            libvirt.VIR_DOMAIN_EVENT_ID_DEVICE_ADDED,
            libvirt.VIR_DOMAIN_EVENT_ID_DEVICE_REMOVED,
        ):
            number = connection.domainEventRegisterAny(None, kind, self._changed, None)
            undo.append(functools.partial(connection.domainEventDeregisterAny, number))

    def _subscribe_to_devices(self) -> None:
        libvirt, connection, undo = module(), self._devices.connection, self._devices.before_close
        if undo:
            return
        self._hear_the_end_of(self._devices)
        kind = libvirt.VIR_NODE_DEVICE_EVENT_ID_LIFECYCLE
        number = connection.nodeDeviceEventRegisterAny(None, kind, self._changed, None)
        undo.append(functools.partial(connection.nodeDeviceEventDeregisterAny, number))

    def _hear_the_end_of(self, link: Link) -> None:
        link.connection.registerCloseCallback(self._cut, None)
        link.before_close.append(link.connection.unregisterCloseCallback)

    def _changed(self, *details: object) -> None:
        self._wake()

    def _cut(self, *details: object) -> None:
        self.were_cut = True
        self._wake()
