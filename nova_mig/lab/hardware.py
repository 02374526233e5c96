"""The process that is the lab's GPUs: it serves /sys, NVML and a control socket."""

from __future__ import annotations

import logging
import os
import socket
import socketserver
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nova_mig.errors import BadInput
from nova_mig.lab import kernel_log, paths, services

if TYPE_CHECKING:
    from nova_mig.lab.driver import Driver
    from nova_mig.lab.gpu import Card


def request(*words: str) -> socket.socket:
    """Calls a method of Control. An mdev that this opens stays open while the socket is."""
    channel = socket.socket(socket.AF_UNIX)
    channel.connect(str(paths.CONTROL_SOCKET))
    channel.sendall(" ".join(words).encode() + b"\n")
    with channel.makefile() as replies:
        reply = replies.readline().strip()
    if reply != "ok":
        channel.close()
        raise BadInput(reply)
    return channel


def open_vgpu(device: dict[str, Any], qemu: Sequence[str]) -> socket.socket:
    """Takes the properties of QEMU's vfio-pci device, and QEMU's arguments."""
    name = device.get("host") or os.path.basename(device["sysfsdev"])
    try:
        return request("open", name, qemu[qemu.index("-uuid") + 1])
    except BadInput as error:
        raise BadInput(f"vfio {name}: {error}") from None


class Control(socketserver.StreamRequestHandler):
    driver: Driver

    def handle(self) -> None:
        verb, *words = self.rfile.readline().decode().split()
        getattr(self, verb)(*words)

    def card(self, address: str) -> Card | None:
        card = next((card for card in self.driver.machine.cards if card.address == address), None)
        if card is None:
            self.wfile.write(b"the lab has no card at that address\n")
        return card

    def fault(self, address: str, kind: str) -> None:
        with self.driver.lock:
            if card := self.card(address):
                card.fail(kind)
                if kind.startswith("xid:"):
                    kernel_log.xid(card, card.xids[-1])
                elif kind == "none":
                    kernel_log.set_up(card)
                self.driver.lock.notify_all()
                self.wfile.write(b"ok\n")

    def guest(self, server: str, driver: str, licence_state: str) -> None:
        with self.driver.lock:
            vgpus = [v for v in self.driver.machine.vgpus.values() if v.open and v.vm == server]
            for vgpu in vgpus:
                vgpu.guest_driver, vgpu.licence_state = driver, int(licence_state)
        self.wfile.write(b"ok\n" if vgpus else b"no such server runs with a vGPU\n")

    def vfs(self, address: str, state: str) -> None:
        with self.driver.lock:
            if card := self.card(address):
                self.driver.enter(card)
                self.wfile.write(self._sriov_manage(card, state == "on").encode() + b"\n")

    def _sriov_manage(self, card: Card, enable: bool) -> str:
        machine = self.driver.machine
        if card.driver != "nvidia" or not card.product.vf_count or "display-mode" in card.quirks:
            return "No such device"
        if enable and card.vfs:
            return "ok"
        if self.driver.is_open(card) or any(vgpu.open for vgpu in card.vgpus):
            return "Cannot obtain unbindLock"
        if enable and card.spend("sriov-unbinds"):
            card.driver = None
            machine.set_vfs(card, False)
            return "awk: warning: error writing standard output: File exists"
        if not (enable and card.spend("sriov-does-nothing")):
            machine.set_vfs(card, enable, types=not (enable and card.spend("sriov-too-early")))
            card.recovery_action, card.xids = 0, []  # The driver sets the card up anew.
            kernel_log.set_up(card)
        return "ok"

    def reset(self, driver: str | None = None) -> None:
        with self.driver.lock:
            self.driver.machine.reset(None if driver is None else driver == "mdev")
            kernel_log.boot()
            self.driver.lock.notify_all()
        self.wfile.write(b"ok\n")

    def open(self, uuid: str, vm: str = "") -> None:
        with self.driver.lock:
            vgpu = self.driver.machine.vgpus.get(uuid)
            if vgpu is None or vgpu.open or not vgpu.can_start:
                self.wfile.write(b"the mdev is missing, is in use or has no slice\n")
                return
            if vgpu.card.is_sick or not services.VGPU_MANAGER.process():
                self.wfile.write(b"the card is sick, or the vGPU manager does not run\n")
                return
            vgpu.open, vgpu.vm, vgpu.guest_driver = True, vm, ""
        try:
            self.wfile.write(b"ok\n")
            self.rfile.read()
        finally:
            with self.driver.lock:
                vgpu.open = False
                self.driver.lock.notify_all()


def serve() -> None:
    # Late, because QEMU's wrapper needs only request(), and libvirtd waits for it.
    from nova_mig.lab import driver, nvml_server, scenario
    from nova_mig.lab.sysfs import Sysfs

    Control.driver = shared = driver.Driver(scenario.build_machine(scenario.current()))
    control = socketserver.ThreadingUnixStreamServer(str(paths.CONTROL_SOCKET), Control)
    for server in (control, nvml_server.Server(shared)):
        threading.Thread(target=server.serve_forever, daemon=True).start()
    logging.basicConfig()
    kernel_log.boot()
    Sysfs(shared).tree.serve(str(paths.SYSFS))


if __name__ == "__main__":
    serve()
