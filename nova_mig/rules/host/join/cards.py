"""Which cards nova.conf maps, and whether each can be worked on (safety rule 6)."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.finding import Severity
from nova_mig.model.gpu import TYPE_PREFIX, Gpu, NvmlInfo, VgpuType
from nova_mig.model.host import Host
from nova_mig.model.nova import Mapping, NovaCompute
from nova_mig.rules.host.join import preconditions
from nova_mig.rules.host.join.preconditions import SRIOV_MANAGE, Surroundings
from nova_mig.rules.nova import pci
from nova_mig.rules.slices import notation

DRIVER = "nvidia"
TYPELESS = "has VFs that offer no vGPU type"


class Readiness(enum.Enum):
    READY = "ready"
    NOT_READY = "not ready"
    UNREADABLE = "unreadable"
    UNMAPPED = "unmapped"
    UNSUPPORTED = "not supported"
    FOREIGN = "not managed"  # Excluded, or another vendor's.


WORKABLE = (Readiness.READY, Readiness.UNMAPPED)


@dataclass(frozen=True)
class Card:
    address: PciAddress
    gpu: Gpu | None  # None if it is not on the bus, or not NVIDIA's.
    state: Readiness
    reason: str = ""
    fix: str = ""
    has_mdevs: bool = True
    unmet: preconditions.Unmet = ()

    @property
    def hardware(self) -> NvmlInfo | None:
        return self.gpu.hardware if self.gpu else None

    @property
    def closed(self) -> str | None:
        """Why no new server may have a card that can be worked on."""
        errors = (each.reason for each, _ in self.unmet if each.severity is Severity.ERROR)
        return next(errors, None) if self.state in WORKABLE else None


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
    changeable = card.state in WORKABLE
    typeless = card.gpu is not None and card.gpu.has_typeless_vfs
    return (
        changeable and not typeless and card.hardware is not None and bool(card.hardware.profiles)
    )


def typeless_fix(card: PciAddress) -> str:
    return (
        f"Reboot. Or start nvidia-vgpu-mgr, and run: {SRIOV_MANAGE} -d {card} && "
        f"{SRIOV_MANAGE} -e {card}"
    )


def mig_off(card: Card) -> str:
    """For a card in MIG mode that is mapped to a time-sliced type."""
    address = card.address
    if card.hardware and card.hardware.slices:
        return (
            f"Map a type of its slices. Or run nova-mig layout set {address} none, and audit again."
        )
    return (
        f"Turn MIG mode off: {SRIOV_MANAGE} -d {address} && nvidia-smi -i {address} -mig 0 && "
        f"{SRIOV_MANAGE} -e {address}"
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
        kind, gpu = mapping.default_type, gpus.get(address)
        is_passed = gpu is not None and not gpu.vfs and pci.offers_whole(host.nova, gpu)
        if kind and not is_passed and _catches(gpu, mapping, address in offered):
            wanted.add(kind)
    return {
        key: _card(host, key, gpus.get(key), types[key], ours.get(key)) for key in sorted(types)
    }


def _card(
    host: Host, address: PciAddress, gpu: Gpu | None, mapped: set[str], ours: set[str] | None
) -> Card:
    """Takes its types in nova.conf, and those that we give its VFs."""
    awaits_others = gpu is not None and not mapped and pci.names_absent_vfs(host.nova, gpu)
    # Without its VFs, a card does not show which kind of driver it has.
    has_mdevs = gpu.has_mdevs if gpu and gpu.vfs else ours is None and not awaits_others
    types = mapped if has_mdevs else ours or set()
    card = _classify(host, address, gpu, types, awaits_others and ours is None)
    if gpu is None or gpu.driver != DRIVER or card.state is Readiness.FOREIGN:
        return replace(card, has_mdevs=has_mdevs)
    nova, vfs = host.nova, () if has_mdevs else gpu.vfs
    passed = awaits_others or any(
        pci.spec_for(nova.config, nova.release, gpu, v.address) for v in vfs
    )
    unmet = preconditions.unmet(gpu, Surroundings.of(host), serves_vgpus=bool(types or passed))
    return replace(card, has_mdevs=has_mdevs, unmet=unmet)


def _catches(gpu: Gpu | None, mapping: Mapping, offered: bool) -> bool:
    """Whether the type without addresses reaches this card, or would if it were ready."""
    if gpu is None or gpu.hardware is None:
        return offered
    if gpu.vfs and all(vf.address in mapping.listed for vf in gpu.vfs):
        return False
    ready = gpu.hardware.mig and bool(gpu.vfs)
    return gpu.hardware.type(mapping.default_type) is not None or (offered and not ready)


def _classify(
    host: Host, address: PciAddress, gpu: Gpu | None, types: set[str], awaits_others: bool
) -> Card:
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
    if not (types or awaits_others):
        file = mapping_file(gpu is None or gpu.has_mdevs)
        return Card(address, gpu, Readiness.UNMAPPED, f"{file} maps none of its VFs")
    is_own_parent = any(c.address == address and not c.needs_vfs for c in host.last_seen.cards)
    return _readiness(host.nova, address, gpu, types, is_own_parent)


def without_vfs(nova: NovaCompute | None, gpu: Gpu) -> tuple[str, str]:
    """Why a card on NVIDIA's driver has nothing to hold a vGPU, and what to do."""
    if gpu.has_typeless_vfs:
        return TYPELESS, typeless_fix(gpu.address)
    if spec := nova and pci.offers_whole(nova, gpu):
        return (
            "is passed through whole",
            f"Take it out of the mapping, or out of device_spec at {spec.where}. With VFs on it, "
            "that line would stop nova-compute.",
        )
    if gpu.sriov_vfs is not None:
        then = "" if gpu.hardware and not gpu.hardware.mig else ", then create any slices again"
        return "has no VFs", f"Run {SRIOV_MANAGE} -e {gpu.address}{then}."
    if gpu.is_vga:
        return (
            "shows no SR-IOV, as in display mode",
            "Turn its display ports off with NVIDIA's displaymodeselector, and reboot. If it has "
            "none, check that NVIDIA's vGPU host driver runs.",
        )
    return (
        "offers no vGPUs, and shows no SR-IOV",
        "Check that NVIDIA's vGPU host driver runs, and that the firmware has SR-IOV on.",
    )


def _readiness(
    nova: NovaCompute, address: PciAddress, gpu: Gpu | None, types: set[str], is_own_parent: bool
) -> Card:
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
    if gpu.has_typeless_vfs or not (gpu.vfs or is_own_parent):
        return lacks(*without_vfs(nova, gpu))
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
