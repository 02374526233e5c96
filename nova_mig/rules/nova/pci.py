"""Which of NVIDIA's devices Nova's PCI tracker offers, and under which class."""

import functools
import re

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu
from nova_mig.model.host import Host
from nova_mig.model.nova import GpuSettings, NovaCompute
from nova_mig.model.pci import DeviceSpec

NVIDIA = 0x10DE
DEVICE_SPEC = 26  # The release that renamed passthrough_whitelist, and began to report.
UNMANAGED = 31
CHECKS_ALIASES = 31  # As nova-compute starts. 31.0.0 itself did not yet.
ONE_TIME_USE = 32
TAG_AS_TRAIT = 34  # live_migratable also gives the provider a trait.
LIMITS_ALIASES = 34  # Unified limits count what a flavor asks for by an alias.
_MOST_FUNCTIONS = 64  # No card has more.
KEEPS_UNLISTED = 32  # It bears with a server's device that device_spec no longer has.
MOVES_OFF_A_FENCE, _NOVA_LESS_PLACEMENT = 14, 18  # Both of 2025.2.


@functools.lru_cache(1 << 14)
def _matches(patterns: tuple[str, ...], address: PciAddress) -> bool:
    parts = zip(patterns, re.split("[:.]", address), strict=True)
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
            and (
                _matches(spec.address, address)
                or (spec.single and _matches(spec.address, gpu.address))
            )
        ):
            return spec
    return None


def offers_whole(nova: NovaCompute, gpu: Gpu) -> DeviceSpec | None:
    return spec_for(nova.config, nova.release, gpu, gpu.address)


def names_absent_vfs(nova: NovaCompute, gpu: Gpu) -> bool:
    """Whether device_spec is meant for VFs of a card that has none to hold a vGPU."""
    if gpu.vfs or not (nova.config.pci and nova.config.pci.specs) or offers_whole(nova, gpu):
        return False
    bus = gpu.address.rpartition(":")[0]
    vfs = (PciAddress(f"{bus}:{n >> 3:02x}.{n & 7}") for n in range(1, _MOST_FUNCTIONS))
    specs = filter(None, (spec_for(nova.config, nova.release, gpu, vf) for vf in vfs))
    # One for any bus and any vendor is for other devices, and may only happen to match.
    return any(spec.vendor_id or spec.address[1] == bus[-2:] for spec in specs)


def class_of(spec: DeviceSpec, gpu: Gpu) -> str:
    return spec.resource_class or f"CUSTOM_PCI_{NVIDIA:04X}_{gpu.device_id or 0:04X}"


def fence_stops_migrations(host: Host) -> bool:
    """Whether Placement refuses to move an allocation that is on a fully reserved provider."""
    beside_nova = (host.nova.release or 0) - _NOVA_LESS_PLACEMENT  # It is upgraded first.
    return (host.placement_release or beside_nova) < MOVES_OFF_A_FENCE
