"""Stands between libvirtd and QEMU's monitor, and plugs the vGPUs that QEMU cannot have.

Nova unplugs a server's vGPU to suspend it, and plugs it in again when it resumes.
"""

import json
import os
import re
import select
import socket
from typing import Any

from nova_mig.errors import BadInput
from nova_mig.lab import hardware

_CHARDEV = re.compile(r"(socket,id=charmonitor,fd=)(\d+)")
_CHUNK, _MOST_DESCRIPTORS = 1 << 20, 4


def interpose(command: list[str], vgpus: dict[str, socket.socket]) -> list[str]:
    """Forks a process that holds the vGPUs for as long as this one lives, as QEMU.

    Returns QEMU's command, which now has a monitor that only that process calls.
    """
    found = next(filter(None, map(_CHARDEV.match, command)), None)
    if found is None:  # libvirtd only asks what QEMU can do.
        return command
    front, back = socket.socket(fileno=int(found[2])), socket.socket(socket.AF_UNIX)
    back.bind("")
    back.listen()
    address, qemu = back.getsockname(), os.pidfd_open(os.getpid())
    if not os.fork():
        try:
            back.close()
            _Monitor(qemu, vgpus, command).serve(front, address)
        finally:
            os._exit(0)
    front.close()
    back.set_inheritable(True)
    descriptor = back.detach()
    return [_CHARDEV.sub(rf"\g<1>{descriptor}", word) for word in command]


class _Monitor:
    def __init__(self, qemu: int, vgpus: dict[str, socket.socket], command: list[str]) -> None:
        self._qemu, self._vgpus, self._command = qemu, vgpus, command

    def serve(self, front: socket.socket, address: bytes) -> None:
        """libvirtd calls again after each of its restarts."""
        while self._qemu not in select.select([front.fileno(), self._qemu], [], [])[0]:
            with front.accept()[0] as libvirtd, socket.socket(socket.AF_UNIX) as qemu:
                qemu.connect(address)
                self._relay(libvirtd, qemu)

    def _relay(self, libvirtd: socket.socket, qemu: socket.socket) -> None:
        """libvirtd sends one command at a time, and waits for its reply."""
        while True:
            try:
                if qemu in select.select([libvirtd, qemu], [], [])[0]:
                    data = qemu.recv(_CHUNK)
                    libvirtd.sendall(data)
                else:
                    data, descriptors, _, _ = socket.recv_fds(libvirtd, _CHUNK, _MOST_DESCRIPTORS)
                    if replies := self._answer(data):
                        libvirtd.sendall("".join(f"{json.dumps(r)}\r\n" for r in replies).encode())
                    else:
                        socket.send_fds(qemu, [data], descriptors)
                    for descriptor in descriptors:
                        os.close(descriptor)
            except ConnectionError:
                return
            if not data:
                return

    def _answer(self, data: bytes) -> list[dict[str, Any]]:
        """Empty for a command that is QEMU's to answer."""
        if b'"device_' not in data:
            return []
        command = json.loads(data)
        device = command["arguments"]
        done = {"return": {}, "id": command["id"]}
        if command["execute"] == "device_del" and device["id"] in self._vgpus:
            self._vgpus.pop(device["id"]).close()
            return [done, {"event": "DEVICE_DELETED", "data": {"device": device["id"]}}]
        if command["execute"] == "device_add" and device["driver"].startswith("vfio-pci"):
            try:
                self._vgpus[device["id"]] = hardware.open_vgpu(device, self._command)
            except BadInput as error:
                return [{"error": {"class": "GenericError", "desc": str(error)}, "id": done["id"]}]
            return [done]
        return []
