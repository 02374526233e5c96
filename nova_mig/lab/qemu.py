"""The lab's emulator: opens each vGPU in the GPU model, and runs QEMU without the VFIO device."""

import json
import os
import socket
import sys
from typing import Any

from nova_mig.errors import BadInput
from nova_mig.lab import hardware, monitor


def _vfio_device(argument: str) -> dict[str, Any] | None:
    device = json.loads(argument) if argument.startswith("{") else {}
    return device if device.get("driver", "").startswith("vfio-pci") else None


def main(plugging: str, qemu: str, *arguments: str) -> None:
    """With "hot" for plugging, vGPUs can also come and go while the guest runs."""
    command = [qemu]
    vgpus: dict[str, socket.socket] = {}
    for argument in arguments:
        if command[-1] == "-device" and (device := _vfio_device(argument)):
            command.pop()
            try:
                vgpus[device["id"]] = hardware.open_vgpu(device, arguments)
            except BadInput as error:
                sys.exit(str(error))
        else:
            command.append(argument)
    if plugging == "hot":
        command = monitor.interpose(command, vgpus)
    else:
        for vgpu in vgpus.values():
            vgpu.set_inheritable(True)
    os.execv(qemu, command)


if __name__ == "__main__":
    main(*sys.argv[1:])
