"""Safety rule 7: trust only the mapping that Nova runs with."""

import enum
from collections import Counter
from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu
from nova_mig.model.host import Host
from nova_mig.model.nova import DEFAULT_CLASS, GpuSettings, Mapping, NovaCompute
from nova_mig.model.placement import Retired
from nova_mig.rules.nova import inventory, pci, retirement
from nova_mig.rules.nova.mapping import Rejection, readings


class Doubt(enum.Enum):
    """Why nothing may be derived from nova.conf. Each value is the code of its finding."""

    INVALID = "config-invalid"
    RELEASE = "release-unknown"
    EMPTY = "config-empty"
    RESTART = "restart-pending"
    RETURNED = "provider-returned"


@dataclass(frozen=True)
class Trust:
    mapping: Mapping | None  # What the files say; None if they say nothing usable.
    doubt: Doubt | None


def weigh(host: Host, *, force: bool = False) -> Trust:
    mapping, *others = readings(host.nova.config, host.nova.release)
    if host.nova.config.mistakes:
        return Trust(None, Doubt.INVALID)
    if others:
        return Trust(None, Doubt.RELEASE)
    if isinstance(mapping, Rejection):
        return Trust(None, Doubt.INVALID)
    if not mapping.types and not force and _may_offer_mdevs(host):
        return Trust(None, Doubt.EMPTY)
    if not _runs_with(host, mapping):
        return Trust(mapping, Doubt.RESTART)
    return Trust(mapping, Doubt.RETURNED if returned(host, mapping) else None)


def _may_offer_mdevs(host: Host) -> bool:
    """On a card that has lost its mdevs, a server's provider is no sign of that.

    Nor is any, once device_spec offers the card in their place.
    """
    if host.tree is None:
        return True
    by_card = [gpu for gpu in host.gpus if not gpu.has_mdevs]
    gone = {vf.address for gpu in by_card for vf in gpu.vfs}
    moved = {vf.address for g in by_card if _offers(host.nova, host.nova.config, g) for vf in g.vfs}
    return any(p.vf not in (gone if p.allocated else moved) for p in host.tree.providers)


def _runs_with(host: Host, mapping: Mapping) -> bool:
    nova = host.nova
    if nova.started_at is None:
        return True
    then = nova.started_with
    if then and then.pci:
        same = all(_offers(nova, then, g) == _offers(nova, nova.config, g) for g in host.gpus)
    else:  # Placement shows how many VFs of a card Nova offers, and not which.
        by_card = (gpu for gpu in host.gpus if not gpu.has_mdevs)
        same = not any(vf.address in host.wanted_types for gpu in by_card for vf in gpu.vfs)
    if then:
        return same and readings(then, nova.release) == [mapping]
    return same and _placement_confirms(host, mapping)


def _offers(nova: NovaCompute, config: GpuSettings, gpu: Gpu) -> dict[PciAddress, object]:
    reported = config.pci and config.pci.reported
    return {
        address: (pci.class_of(spec, gpu), spec.managed, spec.traits, reported)
        for address in (gpu.address, *(vf.address for vf in gpu.vfs))
        if (spec := pci.spec_for(config, nova.release, gpu, address))
    }


def _placement_confirms(host: Host, mapping: Mapping) -> bool:
    """The files are newer than nova-compute. Does it publish just what they would make it?"""
    if host.tree is None or host.unchecked:
        return False
    active = {
        mdev.vf: mdev.type for mdev in host.mdevs if mdev.vf and mdev.active and mdev.mdev_uuid
    }
    if any(mapping.type_of(vf) not in (None, kind) for vf, kind in active.items()):
        return False
    published: Counter[object] = Counter()
    predicted: Counter[object] = Counter()
    for provider in host.tree.providers:
        kind = mapping.type_of(provider.vf)
        if kind is None or provider.classes != (mapping.class_of(provider.vf),):
            return False
        published[kind if kind in mapping.caps else provider.vf] += provider.capacity
    profiles = {
        vf.address: {piece.profile_id for piece in gpu.hardware.slices}
        for gpu in host.gpus
        if gpu.hardware
        for vf in gpu.vfs
    }
    for vf, total in inventory.predict(host, mapping).items():
        kind = mapping.type_of(vf)
        predicted[kind if kind in mapping.caps else vf] += total
        # The class VGPU does not tell one type from another.
        nameless = mapping.class_of(vf) == DEFAULT_CLASS and vf not in active
        if total and nameless and len(profiles.get(vf, ())) > 1:
            return False
    return +published == +predicted


def returned(host: Host, mapping: Mapping) -> list[Retired]:
    """What Nova put back after we retired it, so it runs with a mapping that we do not know."""
    if host.tree is None:
        return []
    offered = {provider.vf for provider in host.tree.providers}
    return [
        retired
        for retired in host.tree.retired
        if mapping.type_of(retired.vf) is None
        and (retired.refilled or retired.vf in offered)
        and not retirement.restarted_since(host.nova, retired)
    ]
