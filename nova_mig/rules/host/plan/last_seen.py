"""What to keep for the next boot. A card that was not seen whole keeps its last record."""

from collections.abc import Iterator
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.intents import Intents
from nova_mig.model.labels import NO_LABELS, Labels
from nova_mig.model.last_seen import LastSeen, SeenCard, SeenClass, SeenLabels, SeenMdev
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join import labelling, pci_classes, type_names
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.join.state import JoinedHost, VfState


def update(result: HostState) -> LastSeen:
    view, old, half_made = result.view, result.host.last_seen, result.host.half_made
    if result.host.domains is None:
        return old
    active = {mdev.uuid for mdev in result.host.mdevs if mdev.active}
    lacking = view.named - active
    awaited = [mdev for mdev in old.mdevs if mdev.uuid in lacking]
    # Their slices may be what a boot failed to bring back.
    frozen = {result.host.card_of(mdev.vf) for mdev in awaited}
    frozen.update(lost.refuge.address for lost in result.allotted.missing if lost.refuge)
    cards = {card.address: card for card in old.cards}
    renewed: set[PciAddress] = set()
    present: list[SeenMdev] = []
    for card in view.cards.values():
        hardware, serves = card.hardware, any(vf.domains for vf in view.on(card))
        ours = card.state is Readiness.READY or (card.state is Readiness.UNMAPPED and serves)
        seen = ours and hardware is not None and (bool(hardware.slices) or _time_sliced(view, card))
        unmapped = card.state is Readiness.UNMAPPED and hardware is not None
        let_go = (unmapped or card.state is Readiness.FOREIGN) and not (ours or result.doubt)
        if not (seen or let_go) or (card.address in half_made and _is_part(card, old)):
            continue
        renewed.add(card.address)
        present += _mdevs(view, card) if seen else ()
        if card.address in frozen and card.address in cards:
            continue
        cards.pop(card.address, None)
        if seen and hardware:
            slices = tuple(piece.place for piece in hardware.slices)
            needs_vfs = not any(vf.is_card for vf in view.on(card))
            cards[card.address] = SeenCard(
                card.address, hardware.name, slices, hardware.mig, needs_vfs, hardware.uuid
            )
    kept = (mdev for mdev in old.mdevs if result.host.card_of(mdev.vf) not in renewed)
    mdevs = {mdev.uuid: mdev for mdev in (*kept, *awaited, *present)}
    is_trusted = result.host.tree is not None and not result.doubt
    return LastSeen(
        cards=tuple(cards[key] for key in sorted(cards)),
        mdevs=tuple(mdevs[key] for key in sorted(mdevs)),
        labels=tuple(_labels(result)) if is_trusted else old.labels,
        classes=tuple(_classes(result, forgets=is_trusted)),
        vgpus=tuple(record for _, record in sorted(result.host.vgpus_by_card.items())),
        unfilled=tuple(_unfilled(result)) if result.host.tree else old.unfilled,
    )


def _classes(result: HostState, *, forgets: bool) -> Iterator[SeenClass]:
    """A class means the type that it first gave, for as long as it is offered on the card."""
    view = result.view
    found = {(seen.card, seen.name): seen for seen in result.host.last_seen.classes}
    for card in (card for card in view.cards.values() if card.gpu and card.gpu.vfs):
        names = vfio.classes(view, card)
        if forgets:
            found = {k: seen for k, seen in found.items() if k[0] != card.address or k[1] in names}
        given = pci_classes.as_given(view, card) if card in view.vfio_cards else {}
        for name, kind in given.items():
            # If its name tells of another type, flavors may expect either.
            if card.hardware and type_names.promised(card.hardware, name, kind) in (None, kind):
                found.setdefault((card.address, name), SeenClass(card.address, name, kind))
    return (found[key] for key in sorted(found))


def _unfilled(result: HostState) -> Iterator[PciAddress]:
    """A card stays among them until its fence is lifted."""
    view, old = result.view, result.host.last_seen.unfilled
    for offer in view.offers:
        if offer.is_by_card and not vfio.is_kept(view, offer.card):
            is_false = offer.is_open and vfio.why_false_now(view, offer)
            if is_false or (offer.is_fenced and offer.card.address in old):
                yield offer.card.address


def _labels(result: HostState) -> Iterator[SeenLabels]:
    """Safety rule 12. What a former provider had stays on record until the VF has that again."""
    host, vfs = result.host, result.view.vfs
    old = {seen.vf: seen for seen in host.last_seen.labels}
    for address in sorted({*old, *vfs}):
        vf, card = vfs.get(address), result.view.cards.get(host.card_of(address))
        if vf and vf.type and (own := _set_by_hand(result, vf)):
            provider = (
                vf.provider.uuid if vf.provider and not vf.lost_labels else old[address].provider
            )
            names = tuple(sorted(own.traits)), tuple(sorted(own.aggregates))
            yield SeenLabels(address, vf.type, provider, *names)
        elif address in old and card and card.gpu and not card.gpu.vfs and not (vf and vf.type):
            yield old[address]  # Without its VFs, the card does not show what nova.conf maps.


def _set_by_hand(result: HostState, vf: VfState) -> Labels:
    return vf.labels - labelling.in_files(result.host, vf.address, vf.provider)


def unstored_labels(result: HostState, card: PciAddress) -> Labels:
    """Those on the card that nothing could give back."""
    stored = {seen.vf: seen.labels for seen in result.host.last_seen.labels}
    found = NO_LABELS
    for vf in result.view.on(result.view.cards[card]):
        found |= _set_by_hand(result, vf) - stored.get(vf.address, NO_LABELS)
    return found


def without_lost_labels(result: HostState) -> LastSeen:
    record = result.host.last_seen
    lost = {vf.address for vf in result.view.vfs.values() if vf.lost_labels}
    return replace(record, labels=tuple(seen for seen in record.labels if seen.vf not in lost))


def _time_sliced(view: JoinedHost, card: Card) -> bool:
    """Not a MIG card that a boot has taken out of that mode."""
    working = card.state is Readiness.READY or any(vf.active for vf in view.on(card))
    return working and card.hardware is not None and not card.hardware.mig


def _is_part(card: Card, old: LastSeen) -> bool:
    now = {piece.place for piece in card.hardware.slices} if card.hardware else set()
    return any(seen.address == card.address and now < set(seen.slices) for seen in old.cards)


def _mdevs(view: JoinedHost, card: Card) -> Iterator[SeenMdev]:
    for vf in view.on(card):
        for mdev in () if vf.excluded else vf.actives:
            consumers = vf.provider.consumers if vf.provider else ()
            if view.host.tree is None and (before := view.host.last_seen.mdev(mdev.uuid)):
                consumers = before.consumers
            yield SeenMdev(mdev.uuid, vf.address, mdev.type, consumers)


def with_emptied_cards(record: LastSeen, old: Intents, new: Intents) -> LastSeen:
    """A card that a re-slice has left empty would otherwise be taken for one that was wiped."""
    emptied = {ended.card for ended in old.reslices if not (ended.goal or new.has(ended.card))}
    cards = (replace(card, slices=()) if card.address in emptied else card for card in record.cards)
    return replace(record, cards=tuple(cards))
