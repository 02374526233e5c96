"""What the admin's holds mean on this host: slices that stay, and VFs that are a project's."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import CardProvider, SliceHold, Wish
from nova_mig.model.layout import Layout
from nova_mig.rules.channel import holds, numbers
from nova_mig.rules.host.join import busy_slices
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.join.state import VfState
from nova_mig.rules.slices import solver


def on(result: HostState, card: Card) -> tuple[SliceHold, ...]:
    host = result.host
    own = (p for p in (host.tree.posts if host.tree else ()) if p.card == card.address)
    return tuple(hold for provider in own for hold in holds.of(provider, host.observed_at))


def unspent(result: HostState, card: Card, provider: CardProvider) -> list[SliceHold]:
    """One for anyone loses each slice that a guest has, or whose space root has re-sliced."""
    host, pieces = result.host, card.hardware.slices if card.hardware else ()
    wish, now = numbers.wish_of(provider, host.observed_at), frozenset(p.place for p in pieces)
    coming = wish.slices if isinstance(wish, Wish) else ()
    is_settled = host.intents is not None and not host.intents.has(card.address)
    gone = {piece.place for piece in pieces if piece.guests}
    for profile in card.hardware.profiles if card.hardware and is_settled else ():
        others = (p for p in profile.places if p not in now and p.mask & solver.mask(now))
        gone.update(p for p in others if (p.start, p.profile_id) not in coming)
    spent = {(place.start, place.profile_id) for place in gone}
    found = (
        hold if hold.key else replace(hold, slices=tuple(s for s in hold.slices if s not in spent))
        for hold in holds.of(provider, host.observed_at)
    )
    return [hold for hold in found if hold.slices]


def _kind(vf: VfState) -> tuple[int, int | None]:
    """Its provider's key, and its profile."""
    kind = vf.card.hardware.type(vf.type) if vf.card.hardware else None
    return holds.key_in(
        vf.provider.traits if vf.provider else ()
    ), kind.profile_id if kind else None


def _in_play(result: HostState, card: Card) -> list[VfState]:
    return [vf for vf in result.view.on(card) if vf.busy or vf.address in result.allotted.granted]


def _used(result: HostState, card: Card) -> Counter[tuple[int, int]]:
    busy, idle = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    for vf in _in_play(result, card):
        key, profile = _kind(vf)
        if key and profile is not None:
            (busy if vf.busy else idle)[key, profile] += 1
    return holds.served(on(result, card), busy, idle)


def slices(result: HostState, card: Card) -> Layout:
    """The idle ones that no wish and no keep_free may take."""
    if not (own := on(result, card)):
        return solver.NOTHING
    layout = busy_slices.of(result.view, result.allotted, card)
    return holds.kept(own, layout.now - layout.busy, _used(result, card))


def restored(result: HostState, card: Card) -> tuple[SliceHold, Layout] | None:
    """A layout with a held slice that has gone, as it may at a reboot."""
    if not (own := on(result, card)):
        return None
    layout = busy_slices.of(result.view, result.allotted, card)
    for hold in (hold for hold in own if not hold.key):
        for place in sorted(solver.at(layout.profiles, hold.slices) or ()):
            stage = solver.with_slices(layout.profiles, layout.now, layout.now, frozenset([place]))
            if stage != layout.now and layout.admits(stage):
                return hold, stage
    return _restored_for_a_project(result, card, layout)


def _restored_for_a_project(
    result: HostState, card: Card, layout: busy_slices.CardLayout
) -> tuple[SliceHold, Layout] | None:
    """It goes wherever no server and no other hold is."""
    own, lacking = [hold for hold in on(result, card) if hold.key], Counter[int]()
    for (_, profile), number in (holds.owed(own) - _used(result, card)).items():
        lacking[profile] += number
    lacking -= solver.counts(layout.now) - layout.in_use
    fixed = layout.busy | slices(result, card)
    for hold in own:
        named = solver.at(layout.profiles, hold.slices) or solver.NOTHING
        alike = [p for profile in layout.profiles if lacking[profile.id] for p in profile.places]
        fitting = [p for p in alike if p not in layout.now and not p.mask & solver.mask(fixed)]
        wanted = {profile for _, profile in hold.slices}
        for place in sorted(fitting, key=lambda p: (p not in named, p)):
            stage = solver.with_slices(layout.profiles, layout.now, fixed, frozenset([place]))
            if place.profile_id in wanted and stage != layout.now and layout.admits(stage):
                return hold, stage
    return None


def _rank(vf: VfState) -> tuple[bool, ...]:
    """One that is a project's stays so, an idle one first. One that is on offer comes next."""
    return not _kind(vf)[0], bool(vf.busy), not vf.provider


def projects_vfs(result: HostState) -> Iterator[tuple[PciAddress, int]]:
    """Each with its key."""
    for card in (card for card in result.view.cards.values() if card.has_mdevs):
        left = holds.owed(on(result, card))
        for vf in sorted(_in_play(result, card) if left else (), key=_rank):
            had, profile = _kind(vf)
            keys = [key for key, of in +left if of == profile and (key == had or not vf.busy)]
            if keys and profile is not None and not vf.excluded:
                key = had if had in keys else keys[0]
                left[key, profile] -= 1
                yield vf.address, key
