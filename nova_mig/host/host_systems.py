"""Everything outside nova-mig that a run reads or changes on its host, behind one object."""

import contextlib
import os
from pathlib import Path

from nova_mig.errors import Unavailable
from nova_mig.host import find_nova, nova_start
from nova_mig.systems.libvirt import daemons
from nova_mig.systems.libvirt.libvirtd import Libvirt
from nova_mig.systems.linux import meminfo, runtime, signals, systemd
from nova_mig.systems.linux.timer import SYSTEM_TIMER
from nova_mig.systems.nvidia import gpu_calls, kernel_log, manager, sysfs
from nova_mig.systems.openstack.placement_api import PlacementApi


class HostSystems:
    """The real ones. All that is built on these can so be run on a host in memory."""

    timer = SYSTEM_TIMER
    run_dir = runtime.FOLDER  # A reboot empties it.

    find_nova = staticmethod(find_nova.find)
    keep_notes = staticmethod(nova_start.keep_notes)
    libvirt = staticmethod(Libvirt)
    has_modular_libvirt = staticmethod(daemons.are_modular)
    placement = staticmethod(PlacementApi)
    enabled_units = staticmethod(systemd.enabled)
    boot_unit_enabled = staticmethod(systemd.boot_unit_enabled)
    memory = staticmethod(meminfo.read)
    stop_on_signals = staticmethod(signals.stop_on_signals)

    gpus = staticmethod(sysfs.gpus)
    mdevs = staticmethod(sysfs.mdevs)
    mdev = staticmethod(sysfs.mdev)
    is_being_removed = staticmethod(sysfs.is_being_removed)
    xids = staticmethod(kernel_log.xids)
    manager_runs = staticmethod(manager.runs)
    announce = staticmethod(sysfs.announce)

    read_cards = staticmethod(gpu_calls.read)
    create_vgpu = staticmethod(gpu_calls.create)
    remove_vgpu = staticmethod(gpu_calls.remove)
    add_slice = staticmethod(gpu_calls.add_slice)
    remove_slice = staticmethod(gpu_calls.remove_slice)
    enable_mig = staticmethod(gpu_calls.enable_mig)
    enable_vfs = staticmethod(gpu_calls.enable_vfs)
    sriov_manage = staticmethod(gpu_calls.find_sriov_manage)

    def require_root(self) -> None:
        if os.geteuid() != 0:
            raise Unavailable(
                "only root may list MIG slices. Run this as root, or read a snapshot with "
                "--snapshot."
            )

    def lock(self, seconds: float) -> contextlib.AbstractContextManager[None]:
        return runtime.host_lock(seconds)

    def half_made(self, card: str) -> Path:
        """While this exists, the card's slices are a layout that a boot has not finished."""
        return self.run_dir / f"slicing-{card}"


THIS_HOST = HostSystems()
