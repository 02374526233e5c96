"""The mdevs that domains name but that are not active, and where each belongs."""

from collections.abc import Iterator
from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Vgpu
from nova_mig.model.host import Domain, Host
from nova_mig.model.nova import DEFAULT_CLASS
from nova_mig.rules.host.join import pci_classes
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.state import JoinedHost, VfState

NO_MDEVS = "the driver no longer has mdevs"
TYPE_GONE = "the driver no longer has its type"


@dataclass(frozen=True)
class MissingVgpu:
    uuid: str
    domain: Domain
    vf: VfState | None
    type: str | None
    obstacle: str | None  # Why we cannot restore it, even with a free slice.
    refuge: Card | None = None  # Its own card is gone, and this one can take its place.

    @property
    def card(self) -> Card | None:
        """That on which it needs room."""
        return self.refuge or (self.vf.card if self.vf else None)

    @property
    def is_a_vf(self) -> bool:
        """The domain names the VF itself, and no mdev."""
        return self.vf is not None and self.uuid == self.vf.address


def find(view: JoinedHost) -> list[MissingVgpu]:
    active = {mdev.uuid for mdev in view.host.mdevs if mdev.active}
    found: dict[str, MissingVgpu] = {}
    promised: set[str] = set()
    for domain in view.domains:
        uuids = sorted(set(domain.mdevs) - active - set(found))
        direct = [(uuid, view.vfs[PciAddress(uuid)]) for uuid in uuids if uuid in view.vfs]
        others = [uuid for uuid in uuids if uuid not in view.vfs]
        for uuid, vf in (*direct, *(_pair(view, domain, others) if others else ())):
            kind = _type(view, uuid, vf) if vf else None
            gone = uuid in others and (
                vf.address not in view.mdev_vfs if vf else _has_no_mdevs(view)
            )
            obstacle = NO_MDEVS if gone else _obstacle(vf, kind, promised)
            refuge = _refuge(view, vf, kind) if vf and kind and uuid in others else None
            found[uuid] = MissingVgpu(uuid, domain, vf, kind, obstacle, refuge)
            promised.update([vf.address] if vf and not vf.is_card else [])
    return list(found.values())


def _refuge(view: JoinedHost, vf: VfState, kind: str) -> Card | None:
    """The same card at its new address. Once nova.conf has given up the former, any like it."""
    if vf.card.gpu or vf.excluded:
        return None
    able = [
        card
        for card in view.cards.values()
        if card.has_mdevs and card.state not in (Readiness.FOREIGN, Readiness.UNSUPPORTED)
        if card.hardware and card.hardware.type(kind)
    ]
    records = view.host.last_seen.cards

    def was_at(card: Card) -> set[str]:
        return {
            seen.address for seen in records if card.hardware and seen.uuid == card.hardware.uuid
        }

    same = [card for card in able if vf.card.address in was_at(card)]
    others = [
        card
        for card in able
        if (same and was_at(card) - {card.address})
        or (vf.card.state is Readiness.UNMAPPED and any(it.type == kind for it in view.on(card)))
    ]

    def is_full(card: Card) -> bool:
        """As when each card has moved to the address, and so to the servers, of the next."""
        found = card.hardware.type(kind) if card.hardware else None
        assert card.hardware and found
        seats = max(1, len(card.hardware.slices)) * found.per_slice
        return sum(other.busy for other in view.on(card)) >= seats

    return min((*same, *others), key=is_full, default=None)


def _has_no_mdevs(view: JoinedHost) -> bool:
    gpus = [gpu for gpu in view.host.gpus if gpu.vfs]
    return bool(gpus) and not any(gpu.has_mdevs for gpu in gpus)


def _definitions(view: JoinedHost, uuid: str) -> list[Vgpu]:
    return view.twins(uuid)


def _former_vf(view: JoinedHost, uuid: str) -> VfState | None:
    seen = view.host.last_seen.mdev(uuid)
    return view.vfs.get(seen.vf) if seen else None


def _unclaimed(view: JoinedHost, uuid: str, vf: VfState) -> bool:
    """Nobody has claimed the VF since the mdev was on it. A migration may have held it then."""
    if vf.is_card:
        return True
    seen = view.host.last_seen.mdev(uuid)
    known = seen.consumers if seen and seen.vf == vf.address else ()
    if not (vf.provider and vf.allocated):
        return True
    return bool(vf.provider.consumers) and set(known).issuperset(vf.provider.consumers)


def _pair(
    view: JoinedHost, domain: Domain, uuids: list[str]
) -> Iterator[tuple[str, VfState | None]]:
    held = [
        vf
        for vf in view.vfs.values()
        if vf.provider and domain.uuid in vf.provider.consumers and not vf.serves(domain.mdevs)
    ]
    # A card without VFs can give one server several mdevs.
    roomy = [
        vf
        for vf in view.vfs.values()
        if vf.is_card and vf.provider and domain.uuid in vf.provider.consumers
    ]
    held += roomy * max(0, len(uuids) - len(held))
    undefined = []
    # An allocation on a card that is gone does not tell against the VF that the mdev has since had.
    is_free = not any(vf.card.gpu for vf in held)
    for uuid in uuids:
        homes = [view.vfs[mdev.vf] for mdev in _definitions(view, uuid) if mdev.vf]
        if match := next((vf for vf in homes if vf in held), None):
            held.remove(match)
            yield uuid, match
        elif homes:
            # Starting it elsewhere would leave a definition that cannot start, and stop Nova.
            own = len(homes) == 1 and (is_free or not held) and _unclaimed(view, uuid, homes[0])
            yield uuid, homes[0] if own else None
        elif (former := _former_vf(view, uuid)) and former in held:
            held.remove(former)
            yield uuid, former
        elif former and (is_free or not held) and _unclaimed(view, uuid, former):
            yield uuid, former
        else:
            undefined.append(uuid)
    for uuid in undefined:
        yield uuid, held.pop(0) if held else None


def _type(view: JoinedHost, uuid: str, vf: VfState) -> str | None:
    """The type that the server had, which nova.conf may no longer give this VF."""
    for mdev in vf.mdevs:
        if mdev.uuid == uuid:
            return mdev.type
    if (seen := view.host.last_seen.mdev(uuid)) and seen.vf == vf.address:
        return seen.type
    if meant := pci_classes.meanings(view, vf.card).get(vf.resource_class):
        return meant
    if vf.tells_its_type:
        return vf.type
    # The class VGPU does not tell one type from another.
    classes = set(vf.provider.classes if vf.provider else ()) - {DEFAULT_CLASS}
    kinds = {kind for kind, name in view.mapping.listed.values() if name in classes}
    return kinds.pop() if len(kinds) == 1 else None


def _obstacle(vf: VfState | None, kind: str | None, promised: set[str]) -> str | None:
    if vf is None:
        return "its allocations and definitions do not agree on a VF for it"
    if vf.excluded:
        return f"{vf.address} is not managed"
    if not vf.changeable or vf.available is None:
        return f"{vf.address} is not ready"
    if vf.active and not vf.is_card:
        return f"{vf.address} holds mdev {vf.active.uuid}, and an allocated VF is never emptied"
    if vf.address in promised:
        return f"another server's mdev belongs on {vf.address} too"
    if kind is None:
        return f"nothing tells any longer which type {vf.address} had"
    return TYPE_GONE if vf.card.hardware and not vf.card.hardware.type(kind) else None


def may_stop_nova(host: Host) -> bool:
    """Whether a server's mdev is missing, or a definition is inactive. Either can fail a start."""
    active = {mdev.uuid for mdev in host.mdevs if mdev.active}
    named = {uuid for domain in host.domains or () for uuid in domain.mdevs}
    return not (named <= active and all(mdev.active for mdev in host.mdevs))
