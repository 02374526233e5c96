"""The steps that change mdevs. Each is confirmed in sysfs, and then awaited in libvirt."""

import logging
from dataclasses import replace

from nova_mig.errors import StalePlan, Unavailable
from nova_mig.host.host_systems import HostSystems
from nova_mig.model.gpu import Gpu, Vgpu
from nova_mig.model.host import Host
from nova_mig.model.step import Action, Step
from nova_mig.systems.libvirt.libvirtd import Libvirt, NotShown

LOG = logging.getLogger(__name__)


def take(systems: HostSystems, libvirt: Libvirt, host: Host, step: Step, seconds: float) -> None:
    mdev = step.target
    assert isinstance(mdev, Vgpu)
    is_known = any((other.uuid, other.vf) == (mdev.uuid, mdev.vf) for other in host.mdevs)
    if step.action is Action.UNDEFINE:
        if is_known:  # Or it went with its twin.
            undefine(libvirt, mdev)
    elif step.action is Action.DEFINE:
        define(libvirt, mdev)
    elif step.action is Action.ANNOUNCE:
        announce(systems, libvirt, mdev)
    elif step.action is Action.REMOVE:
        remove(
            systems, libvirt, _gpu(host, mdev), mdev, seconds, listed=mdev.uuid not in host.unlisted
        )
    elif step.action in (Action.PIN, Action.RESTORE):
        is_pin = step.action is Action.PIN
        create(
            systems, libvirt, _gpu(host, mdev), mdev, seconds, was_defined=is_known, is_pin=is_pin
        )
    else:
        raise NotImplementedError(step.action)


def _gpu(host: Host, mdev: Vgpu) -> Gpu:
    return next(gpu for gpu in host.gpus if mdev.vf and gpu.address == host.card_of(mdev.vf))


def _log_before(mdev: Vgpu) -> None:
    LOG.info("    before: mdev %s, type %s, %s", mdev.uuid, mdev.type, ", ".join(mdev.flags))


def create(
    systems: HostSystems,
    libvirt: Libvirt,
    gpu: Gpu,
    mdev: Vgpu,
    seconds: float,
    *,
    was_defined: bool,
    is_pin: bool,
) -> None:
    """It is defined only once it exists: a definition that cannot start stops nova-compute."""
    try:
        systems.create_vgpu(gpu, mdev, seconds)
    except Unavailable as error:
        if mdev.vf != gpu.address and any(other.vf == mdev.vf for other in systems.mdevs()):
            raise StalePlan("another mdev has just appeared on the VF") from None
        if _has_no_room(systems, gpu, mdev, seconds):
            raise StalePlan("other vGPUs hold more slices than they seemed to") from None
        raise Unavailable(f"the driver did not create it: {error}") from None
    if not mdev.mdev_uuid:  # The child has confirmed it, and libvirt knows only the VF.
        return
    if systems.mdev(mdev.uuid) is None:
        raise Unavailable("the driver accepted the mdev, but sysfs does not show it")
    try:
        if libvirt.still_missed({mdev.uuid}):
            systems.announce(mdev.uuid)
        shown = mdev if was_defined else replace(mdev, defined=False, autostart=False)
        libvirt.wait_until_shown(shown)
    except NotShown:
        # It would keep its slice from Nova. A server's own works all the same.
        if is_pin and libvirt.still_missed({mdev.uuid}):
            systems.remove_vgpu(gpu, mdev, seconds)
        raise
    try:
        if mdev.defined and not was_defined:
            define(libvirt, mdev)
    except Unavailable as error:
        if is_pin:
            raise
        # Safety rule 11: a failure would keep the card's other servers waiting for theirs.
        LOG.warning("    it works, but could not be defined: %s", error)


def _has_no_room(systems: HostSystems, gpu: Gpu, mdev: Vgpu, seconds: float) -> bool:
    """The driver does not say which slices the idle ones are on, so a plan can be too hopeful."""
    if not (gpu.hardware and gpu.hardware.mig):
        return False
    (now,) = systems.read_cards([gpu], [mdev.type], seconds)
    return not now.fault and not any((mdev.type, 1) in vf.available for vf in now.vfs)


def announce(systems: HostSystems, libvirt: Libvirt, mdev: Vgpu) -> None:
    systems.announce(mdev.uuid)
    libvirt.wait_until_shown(mdev)


def define(libvirt: Libvirt, mdev: Vgpu) -> None:
    libvirt.define(mdev)
    libvirt.wait_until_shown(mdev)


def undefine(libvirt: Libvirt, mdev: Vgpu) -> None:
    _log_before(mdev)
    libvirt.undefine(mdev)
    libvirt.wait_until_shown(replace(mdev, defined=False, autostart=False))


def remove(
    systems: HostSystems, libvirt: Libvirt, gpu: Gpu, mdev: Vgpu, seconds: float, *, listed: bool
) -> None:
    if not mdev.mdev_uuid:
        systems.remove_vgpu(gpu, mdev, seconds)
        return
    _log_before(mdev)
    if listed and libvirt.can_destroy():
        libvirt.destroy(mdev)
    else:
        systems.remove_vgpu(gpu, mdev, seconds)
    if systems.mdev(mdev.uuid):
        raise Unavailable("the mdev was removed, but sysfs still shows it")
    libvirt.wait_until_shown(replace(mdev, active=False))
