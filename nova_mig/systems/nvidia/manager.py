"""NVIDIA's vGPU manager, without which no guest starts."""

import psutil

from nova_mig.model.managers import VGPU_MANAGER

_LIBVIRT = {"libvirtd", "virtqemud"}


def runs() -> bool | None:
    """None unless libvirt shows that the host's processes are to be seen from here."""
    names = {process.info["name"] for process in psutil.process_iter(["name"])}
    if VGPU_MANAGER in names:
        return True
    return False if names & _LIBVIRT else None
