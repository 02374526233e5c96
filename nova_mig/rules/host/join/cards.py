"""Which cards nova.conf maps, and whether each can be worked on (safety rule 6)."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import TYPE_PREFIX, Gpu, NvmlInfo, VgpuType
from nova_mig.model.host import Host
from nova_mig.model.nova import Mapping
from nova_mig.rules.slices import notation

DRIVER = "nvidia"
TYPELESS = "has VFs that offer no vGPU type"
_SRIOV_MANAGE = "/usr/lib/nvidia/sriov-manage"


class Readiness(enum.Enum):
    READY = "ready"
    NOT_READY = "not ready"
    UNREADABLE = "unreadable"
    UNMAPPED = "unmapped"
    UNSUPPORTED = "not supported"
    FOREIGN = "not managed"  # Excluded, or another vendor's.


@dataclass(frozen=True)
class Card:
    address: PciAddress
    gpu: Gpu | None  # None if it is not on the bus, or not NVIDIA's.
    state: Readiness
    reason: str = ""
    fix: str = ""
    has_mdevs: bool = True

    @property
    def hardware(self) -> NvmlInfo | None:
        return self.gpu.hardware if self.gpu else None


def named(known: Iterable[Card], text: str) -> Card:
    """By address, with or without its domain, or by UUID."""
    present = [item for item in known if item.gpu]
    for item in present:
        uuid = item.hardware.uuid.lower() if item.hardware else None
        if item.address == notation.address(text) or uuid == text.strip().lower():
            return item
    listed = [f"{c.address}{f' ({c.hardware.name})' if c.hardware else ''}" for c in present]
    raise LookupError(f"no card is at {text[:60]}; the host has {', '.join(listed) or 'none'}")


def mapping_file(has_mdevs: bool) -> str:
    """The file that gives each VF its type."""
    return "nova.conf" if has_mdevs else "nova-mig.conf"


def is_sliceable(card: Card) -> bool:
    changeable = card.state in (Readiness.READY, Readiness.UNMAPPED)
    typeless = card.gpu is not None and card.gpu.has_typeless_vfs
    return (
        changeable and not typeless and card.hardware is not None and bool(card.hardware.profiles)
    )


def typeless_fix(card: PciAddress) -> str:
    return (
        f"Start nvidia-vgpu-mgr, and then run {_SRIOV_MANAGE} with -d {card} and with -e {card}, "
        "or reboot."
    )


def listed_vfs(mapping: Mapping) -> list[PciAddress]:
    """Only the addresses that can match: Nova compares them as text."""
    return [PciAddress(text) for text in mapping.listed if PciAddress.parse(text) == text]


def survey(host: Host, mapping: Mapping) -> dict[PciAddress, Card]:
    gpus = {gpu.address: gpu for gpu in host.gpus}
    types: dict[PciAddress, set[str]] = {address: set() for address in gpus}
    for vf in listed_vfs(mapping):
        types.setdefault(host.card_of(vf), set()).add(mapping.listed[vf][0])
    offered = (
        {host.card_of(provider.vf) for provider in host.tree.providers} if host.tree else set()
    )
    ours: dict[PciAddress, set[str]] = {card: set() for card in host.recorded_vgpus}
    for vf, name in host.wanted_types.items():
        ours.setdefault(host.card_of(vf), set()).add(name)
    # A card that was left unopened for sriov-manage does not show its types.
    offered.update(
        seen.address
        for seen in host.last_seen.cards
        if (gpu := gpus.get(seen.address)) and gpu.awaits_vfs and not gpu.hardware
    )
    for address in {*types, *offered, *ours}:
        wanted = types.setdefault(address, set())
        kind = mapping.default_type
        if kind and _catches(gpus.get(address), mapping, address in offered):
            wanted.add(kind)
    found = {}
    for key in sorted(types):
        gpu = gpus.get(key)
        # Without its VFs, a card does not show which kind of driver it has.
        has_mdevs = gpu.has_mdevs if gpu and gpu.vfs else key not in ours
        card = _classify(host, key, gpu, types[key] if has_mdevs else ours.get(key, set()))
        found[key] = replace(card, has_mdevs=has_mdevs)
    return found


def _catches(gpu: Gpu | None, mapping: Mapping, offered: bool) -> bool:
    """Whether the type without addresses reaches this card, or would if it were ready."""
    if gpu is None or gpu.hardware is None:
        return offered
    if gpu.vfs and all(vf.address in mapping.listed for vf in gpu.vfs):
        return False
    ready = gpu.hardware.mig and bool(gpu.vfs)
    return gpu.hardware.type(mapping.default_type) is not None or (offered and not ready)


def _classify(host: Host, address: PciAddress, gpu: Gpu | None, types: set[str]) -> Card:
    if address in host.excluded:
        return Card(address, gpu, Readiness.FOREIGN, "it is in exclude_addresses")
    if gpu is None and (
        any(parent.first_on_bus == address for parent in host.other_parents)
        or any(not kind.startswith(TYPE_PREFIX) for kind in types)
    ):
        return Card(address, None, Readiness.FOREIGN, "it is another vendor's")
    unopened = gpu is not None and gpu.awaits_vfs and not gpu.fault
    if gpu and gpu.driver == DRIVER and gpu.hardware is None and not unopened:
        return Card(address, gpu, Readiness.UNREADABLE, gpu.fault or "it was not asked")
    whole = [domain.uuid for domain in host.domains or () if address in domain.devices]
    if gpu and gpu.hardware and whole:
        state = Readiness.UNSUPPORTED if types else Readiness.FOREIGN
        return Card(address, gpu, state, f"server {whole[0]} has the whole card")
    if not types:
        file = mapping_file(gpu is None or gpu.has_mdevs)
        return Card(address, gpu, Readiness.UNMAPPED, f"{file} maps none of its VFs")
    is_own_parent = any(c.address == address and not c.needs_vfs for c in host.last_seen.cards)
    return _readiness(address, gpu, types, is_own_parent)


def _readiness(address: PciAddress, gpu: Gpu | None, types: set[str], is_own_parent: bool) -> Card:
    def lacks(reason: str, fix: str) -> Card:
        return Card(address, gpu, Readiness.NOT_READY, reason, fix)

    if gpu is None:
        return lacks("is not on the PCI bus", "Bring it back, or unmap it.")
    if gpu.driver is None:  # As a failed sriov-manage can leave it.
        bind = f"echo {address} >/sys/bus/pci/drivers/{DRIVER}/bind"
        return lacks(
            "has no driver", f"Bind it to NVIDIA's vGPU host driver ({bind}), or unmap it."
        )
    if gpu.driver != DRIVER:
        fix = "Bind it to NVIDIA's vGPU host driver, or unmap it."
        return lacks(f"is bound to {gpu.driver}", fix)
    if gpu.has_typeless_vfs:
        return lacks(TYPELESS, typeless_fix(address))
    if gpu.awaits_vfs and not is_own_parent:
        then = "" if gpu.hardware and not gpu.hardware.mig else ", then create any slices again"
        return lacks("has no VFs", f"Run {_SRIOV_MANAGE} -e {address}{then}.")
    if not gpu.vfs or gpu.hardware is None:
        return lacks("offers no vGPUs", "Check that NVIDIA's vGPU host driver runs.")
    hardware = gpu.hardware
    known = list(filter(None, map(hardware.type, types))) or list(hardware.types)
    time_sliced = any(kind.profile_id is None for kind in filter(None, map(hardware.type, types)))
    if not (hardware.mig or time_sliced) and any(kind.profile_id is not None for kind in known):
        command = f"nvidia-smi -i {address} -mig 1"
        return lacks("is not in MIG mode", f"Run {command}, then create its slices.")
    if why := _beyond_us(gpu, hardware, known):
        return Card(address, gpu, Readiness.UNSUPPORTED, why)
    return Card(address, gpu, Readiness.READY)


def _beyond_us(gpu: Gpu, hardware: NvmlInfo, kinds: list[VgpuType]) -> str | None:
    if hardware.mixed_sizes:
        return "it is in mixed-size mode, in which its capacity cannot be told"
    if hardware.mig and not gpu.sriov_vfs:
        return "it has MIG slices but no VFs of its own"
    possible = (kind for kind in kinds if (kind.profile_id is None) != hardware.mig)
    if any(hardware.is_shared(kind.profile_id) and not kind.framebuffer_mib for kind in possible):
        return "the driver does not tell the size of its vGPUs"
    return None
