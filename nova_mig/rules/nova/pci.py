"""Which of NVIDIA's devices Nova's PCI tracker offers, and under which class."""

import re

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu
from nova_mig.model.host import Host
from nova_mig.model.nova import GpuSettings
from nova_mig.model.pci import DeviceSpec

NVIDIA = 0x10DE
DEVICE_SPEC = 26  # The release that renamed passthrough_whitelist, and began to report.
UNMANAGED = 31
CHECKS_ALIASES = 31  # As nova-compute starts. 31.0.0 itself did not yet.
ONE_TIME_USE = 32
TAG_AS_TRAIT = 34  # live_migratable also gives the provider a trait.
LIMITS_ALIASES = 34  # Unified limits count what a flavor asks for by an alias.
MIGRATES_LIVE = {"libvirt": 10_000_000, "QEMU": 8_002_002}  # Older ones stop Nova at the tag.
MOVES_OFF_A_FENCE, _NOVA_LESS_PLACEMENT = 14, 18  # Both of 2025.2.


def _matches(spec: DeviceSpec, address: PciAddress) -> bool:
    parts = zip(spec.address, re.split("[:.]", address), strict=True)
    return all(re.match(pattern, part) for pattern, part in parts)


def spec_for(
    config: GpuSettings, release: int | None, gpu: Gpu | None, address: PciAddress
) -> DeviceSpec | None:
    """For the card or one of its VFs, which have the card's own product ID. The first wins."""
    if gpu is None or config.pci is None:
        return None
    for spec in config.pci.specs:
        read = spec.old_name or (release or DEVICE_SPEC) >= DEVICE_SPEC
        same = spec.vendor_id in (None, NVIDIA) and spec.product_id in (None, gpu.device_id)
        if (
            read
            and same
            and (_matches(spec, address) or (spec.single and _matches(spec, gpu.address)))
        ):
            return spec
    return None


def class_of(spec: DeviceSpec, gpu: Gpu) -> str:
    return spec.resource_class or f"CUSTOM_PCI_{NVIDIA:04X}_{gpu.device_id or 0:04X}"


def fence_stops_migrations(host: Host) -> bool:
    """Whether Placement refuses to move an allocation that is on a fully reserved provider."""
    beside_nova = (host.nova.release or 0) - _NOVA_LESS_PLACEMENT  # It is upgraded first.
    return (host.placement_release or beside_nova) < MOVES_OFF_A_FENCE


def dotted(version: int) -> str:
    return f"{version // 1_000_000}.{version // 1000 % 1000}.{version % 1000}"


def against_live_migration(host: Host) -> str | None:
    """Why device_spec may not have the tag live_migratable."""
    if (host.nova.release or 0) < UNMANAGED:
        return f"it takes Nova {UNMANAGED}, and this is {host.nova.release or 'not known'}"
    return too_old_for_the_tag(host, if_unknown=True)


def too_old_for_the_tag(host: Host, *, if_unknown: bool = False) -> str | None:
    for name, version in (("libvirt", host.libvirt_version), ("QEMU", host.qemu_version)):
        if (version or 0) < (least := MIGRATES_LIVE[name]) and (version or if_unknown):
            found = dotted(version) if version else "not known"
            return f"it takes {name} {dotted(least)}, and this is {found}"
    return None
