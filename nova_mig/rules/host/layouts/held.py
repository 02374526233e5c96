"""What the admin's holds mean on this host: slices that stay, and VFs that are a project's."""

from collections import Counter
from collections.abc import Iterator

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import SliceHold
from nova_mig.model.layout import Layout
from nova_mig.rules.channel import holds
from nova_mig.rules.host.join import busy_slices
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.join.state import VfState
from nova_mig.rules.slices import solver


def on(result: HostState, card: Card) -> tuple[SliceHold, ...]:
    host = result.host
    own = (p for p in (host.tree.posts if host.tree else ()) if p.card == card.address)
    return tuple(hold for provider in own for hold in holds.of(provider, host.observed_at))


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
    """A layout with the slices of a project that have gone, as they may at a reboot."""
    own = [hold for hold in on(result, card) if hold.key]
    if not own:
        return None
    layout, lacking = busy_slices.of(result.view, result.allotted, card), Counter[int]()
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
