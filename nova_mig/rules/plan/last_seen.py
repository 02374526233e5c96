"""What to keep for the next boot. A card that was not seen whole keeps its last record."""

from collections.abc import Iterator
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.intents import Intents
from nova_mig.model.last_seen import LastSeen, SeenCard, SeenLabels, SeenMdev
from nova_mig.rules.join import labelling
from nova_mig.rules.join.cards import Card, State
from nova_mig.rules.join.host_state import HostState
from nova_mig.rules.join.state import JoinedHost


def update(result: HostState) -> LastSeen:
    view, old, half_made = result.view, result.host.last_seen, result.host.half_made
    if result.host.domains is None:
        return old
    active = {mdev.uuid for mdev in result.host.mdevs if mdev.active}
    lacking = view.named - active
    awaited = [mdev for mdev in old.mdevs if mdev.uuid in lacking]
    # Their slices may be what a boot failed to bring back.
    frozen = {result.host.card_of(mdev.vf) for mdev in awaited}
    cards = {card.address: card for card in old.cards}
    renewed: set[PciAddress] = set()
    present: list[SeenMdev] = []
    for card in view.cards.values():
        hardware, serves = card.hardware, any(vf.domains for vf in view.on(card))
        ours = card.state is State.READY or (card.state is State.UNMAPPED and serves)
        seen = ours and hardware is not None and (bool(hardware.slices) or _time_sliced(view, card))
        unmapped = card.state is State.UNMAPPED and hardware is not None
        let_go = (unmapped or card.state is State.FOREIGN) and not (ours or result.doubt)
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
                card.address, hardware.name, slices, hardware.mig, needs_vfs
            )
    kept = (mdev for mdev in old.mdevs if result.host.card_of(mdev.vf) not in renewed)
    mdevs = {mdev.uuid: mdev for mdev in (*kept, *awaited, *present)}
    return LastSeen(
        tuple(cards[key] for key in sorted(cards)),
        tuple(mdevs[key] for key in sorted(mdevs)),
        tuple(_labels(result)) if result.host.tree and not result.doubt else old.labels,
    )


def _labels(result: HostState) -> Iterator[SeenLabels]:
    """What a former provider had stays on record until the VF has that again."""
    host = result.host
    old = {seen.vf: seen for seen in host.last_seen.labels}
    for vf in result.view.vfs.values():
        if vf.lost_labels:
            yield old[vf.address]
        elif vf.labels and vf.provider and vf.type:
            own = vf.labels - labelling.in_files(host, vf.address, vf.provider)
            names = tuple(sorted(own.traits)), tuple(sorted(own.aggregates))
            yield from [SeenLabels(vf.address, vf.type, vf.provider.uuid, *names)] if own else ()


def without_lost_labels(result: HostState) -> LastSeen:
    record = result.host.last_seen
    lost = {vf.address for vf in result.view.vfs.values() if vf.lost_labels}
    return replace(record, labels=tuple(seen for seen in record.labels if seen.vf not in lost))


def _time_sliced(view: JoinedHost, card: Card) -> bool:
    """Not a MIG card that a boot has taken out of that mode."""
    working = card.state is State.READY or any(vf.active for vf in view.on(card))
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
