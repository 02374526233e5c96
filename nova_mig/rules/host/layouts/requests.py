"""What layout set, drain and undrain may ask of a card, and why not."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from nova_mig.model.gpu import profile_of_type
from nova_mig.model.intents import Drain, Reslice
from nova_mig.model.layout import Declared, Layout, SlicePosition
from nova_mig.rules.host.frameworks import vfio, vfio_layouts
from nova_mig.rules.host.join import busy_slices, cards
from nova_mig.rules.host.join.busy_slices import CardLayout
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.layouts import turn_on
from nova_mig.rules.slices import notation, solver
from nova_mig.rules.words import count


@dataclass(frozen=True)
class Refusal:
    reason: str
    servers_can_leave: bool = False  # Nothing else is in the way.


def layout_of(result: HostState, card: Card) -> CardLayout:
    return busy_slices.of(result.view, result.allotted, card)


def obstacle(result: HostState, card: Card) -> Refusal | None:
    """Why this card may not be given another layout at all."""
    if card.state in (Readiness.FOREIGN, Readiness.UNSUPPORTED):
        return Refusal(f"{card.address} is left alone: {card.reason}.")
    if result.view.is_time_sliced(card):
        return Refusal(f"{card.address} is mapped to time-sliced types, which have no slices.")
    if card.gpu and card.gpu.has_typeless_vfs:
        return Refusal(f"{card.address} {cards.TYPELESS}. {cards.typeless_fix(card.address)}")
    if not (turn_on.is_off(card) or cards.is_sliceable(card)):
        return Refusal(f"{card.address} {card.reason if card.fix else 'has no MIG'}. {card.fix}")
    if result.doubt and not result.is_new(card):
        return Refusal(f"nova.conf cannot be trusted ({result.doubt.value}). Run nova-mig audit.")
    if turn_on.is_off(card) and not has_mig(card):
        return Refusal(f"{card.address} lists no vGPU type for MIG.")
    if turn_on.is_off(card) and (why := turn_on.obstacle(result, card)):
        return Refusal(f"{card.address} {why}.")
    return None


def has_mig(card: Card) -> bool:
    hardware = card.hardware
    return hardware is not None and (
        hardware.mig or any(kind.profile_id is not None for kind in hardware.types)
    )


def unknown_profile(card: Card, wanted: Iterable[tuple[str, int]]) -> str | None:
    """Before MIG mode is on, only the vGPU types tell, roughly, which profiles the card has."""
    assert card.hardware
    known = sorted({name for kind in card.hardware.types if (name := profile_of_type(kind.name))})
    for name, _ in wanted if known else ():
        if not name.isdecimal() and not any(notation.is_near(name, other) for other in known):
            return f"the card has no profile {name}; it has the like of {', '.join(known)}"
    return None


def against_a_layout(
    result: HostState,
    card: Card,
    declared: Declared | None,
    wanted: Iterable[tuple[str, int]],
    *,
    may_drain: bool = False,
) -> Refusal | None:
    """Why layout set may not give the card these slices, whether or not they fit."""
    if declared and declared.slices is not None and dict(declared.slices) != dict(wanted):
        return Refusal(
            f"{declared.source} declares this card's layout, and the agent would restore it. "
            "Change it there."
        )
    if result.host.intents and result.host.intents.drain(card.address) and not may_drain:
        return Refusal(
            f"{card.address} is drained. Run nova-mig undrain first, or add --drain to end the "
            "drain with this layout."
        )
    return None


def is_drained_by_fences(result: HostState, card: Card) -> bool:
    """It loses no slice. A card that is sick or not ready is the very one to be serviced."""
    unwell = card.state in (Readiness.UNREADABLE, Readiness.NOT_READY)
    return unwell or result.view.is_time_sliced(card) or not card.has_mdevs


def is_drainable(result: HostState, card: Card) -> bool:
    """Whether it has vGPUs that nova-mig manages."""
    if card.state in (Readiness.FOREIGN, Readiness.UNSUPPORTED):
        return False
    return is_drained_by_fences(result, card) or cards.is_sliceable(card)


def _unfenceable(result: HostState, card: Card) -> str | None:
    if card.has_mdevs or vfio.can_be_fenced(result.view, card):
        return None
    excluded = any(vf.excluded for vf in result.view.on(card))
    cause = "has an excluded VF" if excluded else "is not reported to Placement"
    return (
        f"{card.address} {cause}, so it cannot be fenced. Take its VFs out of device_spec, and "
        "restart nova-compute."
    )


def to_layout(
    result: HostState, card: Card, target: solver.Counts, vgpu_type: str | None = None
) -> Reslice | Refusal:
    layout = layout_of(result, card)
    if (goal := layout.solve(target)) is None:
        return _does_not_fit(result, card, layout, target)
    if not layout.admits(goal):
        return Refusal(
            f"that layout leaves no room on {card.address} for the slices that these servers wait "
            f"for: {', '.join(layout.waiting)}. Add --drain to have it once they have left. This "
            f"has room: {notation.spell(layout.for_servers(layout.busy))}",
            servers_can_leave=True,
        )
    asked = _reslice(result, card, layout, goal)
    if card.has_mdevs:
        return asked
    view = result.view
    vgpus = vfio_layouts.record(view, card, goal, [vgpu_type] if vgpu_type else [])
    other_type = bool(vgpu_type) and vgpu_type not in dict(vgpus.types).values()
    if not (other_type or vfio_layouts.breaks_the_offer(view, card, goal, vgpus)):
        return replace(asked, vgpus=vgpus)
    if why := _unfenceable(result, card):
        return Refusal(f"Nova could then hand out a VF without its vGPU. {why}")
    if any(vf.busy for vf in view.on(card)) or vfio.servers(view, card):
        return Refusal(_must_be_idle(result, card), servers_can_leave=True)
    return replace(asked, vgpus=vgpus, needs_idle=True)


def _must_be_idle(result: HostState, card: Card) -> str:
    view = result.view
    who = vfio.servers(view, card) or sorted({s for vf in view.on(card) for s in vf.servers})
    return (
        f"{card.address} has no mdevs, and must be idle for that layout. These must "
        f"leave it, or finish their build: {', '.join(who) or 'a guest outside libvirt'}. Add "
        "--drain to fence the card, and have it re-sliced when they have."
    )


def _does_not_fit(
    result: HostState, card: Card, layout: CardLayout, target: solver.Counts
) -> Refusal:
    nearest = notation.spell(solver.nearest(layout.profiles, layout.now, layout.busy, target))
    if not (blocking := layout.in_the_way(target)):
        cause = f"does not fit on {card.address}, even when that is empty"
        return Refusal(f"that layout {cause}. The nearest that fits is: {nearest}")
    if not card.has_mdevs:
        return Refusal(_must_be_idle(result, card), servers_can_leave=True)
    running = {piece.place for piece in card.hardware.slices if piece.mdev} if card.hardware else ()
    held = "; ".join(
        f"{place} {'is' if place in running else 'may be'} held by "
        f"{', '.join(layout.holders[place]) or 'something outside Nova'}"
        for place in solver.ordered(blocking)
    )
    return Refusal(
        f"that layout does not fit around the busy slices of {card.address}: {held}. Add --drain "
        f"to have it once they have left. The nearest that fits is: {nearest}",
        servers_can_leave=True,
    )


def _reslice(result: HostState, card: Card, layout: CardLayout, goal: Layout) -> Reslice:
    """After a kill, the layout to go back to is still the one from before the first attempt."""
    earlier = result.host.intents.reslice(card.address) if result.host.intents else None
    former = (earlier.former or earlier.goal) if earlier else solver.ordered(layout.now)
    return Reslice(card.address, solver.ordered(goal), former)


def to_layout_or_drain(
    result: HostState, card: Card, target: solver.Counts, vgpu_type: str | None, reason: str
) -> Reslice | Drain | Refusal:
    """A drain toward the layout, if servers are in its way."""
    answer = to_layout(result, card, target, vgpu_type)
    if not (isinstance(answer, Refusal) and answer.servers_can_leave):
        drain = result.host.intents.drain(card.address) if result.host.intents else None
        if drain and isinstance(answer, Reslice):
            return replace(answer, undrains=True, drain=drain)
        return answer
    if isinstance(asked := to_drain(result, card, reason), Refusal):
        return asked
    goal = solver.solve(layout_of(result, card).profiles, solver.NOTHING, solver.NOTHING, target)
    return replace(asked, toward=solver.ordered(goal or ()), vgpu_type=vgpu_type)


def to_drain(result: HostState, card: Card, reason: str = "") -> Drain | Refusal:
    if not is_drainable(result, card):
        return Refusal(f"{card.address} has no vGPUs that nova-mig manages.")
    if why := _unfenceable(result, card):
        return Refusal(why)
    intents = result.host.intents
    if intents and (drain := intents.drain(card.address)):
        return Drain(card.address, drain.layout, reason or drain.reason)
    asked = intents.reslice(card.address) if intents else None
    seen = [seen.slices for seen in result.host.last_seen.cards if seen.address == card.address]
    now = solver.ordered(piece.place for piece in card.hardware.slices) if card.hardware else ()
    if card.state is Readiness.UNREADABLE and not (asked or seen):
        return Refusal(f"{card.address} cannot be read, and no layout is on record to bring back.")
    if asked:  # The VFs keep their former types, which only the former layout can serve.
        layout = asked.former if asked.vgpus and asked.former is not None else asked.goal
        return Drain(card.address, layout, reason)
    # A card that layout set has emptied is on record as empty. Any other has been wiped.
    wiped = card.state in (Readiness.NOT_READY, Readiness.UNREADABLE) or not now
    return Drain(card.address, seen[0] if wiped and seen else now, reason)


def had_no_slices(card: Card, drain: Drain) -> bool:
    """Then its drain simply ends."""
    return not drain.layout and card.hardware is not None and not card.hardware.mig


def to_undrain(result: HostState, card: Card, drain: Drain) -> Reslice:
    """With what fits of the kept layout, since this may be another card by now."""
    layout = layout_of(result, card)
    possible = {place for profile in layout.profiles for place in profile.places}
    kept = frozenset(notation.as_now(place, layout.profiles) for place in drain.layout)
    if not (kept <= possible and layout.busy <= kept):
        known = {profile.name: profile.id for profile in layout.profiles}
        wanted = [known[place.profile] for place in kept if place.profile in known]
        kept = solver.nearest(
            layout.profiles, layout.now, layout.busy, {k: wanted.count(k) for k in wanted}
        )
    if not layout.needed <= solver.counts(kept):
        kept = replace(layout, now=kept).for_servers(layout.busy)
    asked = with_vgpus(result, card, _reslice(result, card, layout, kept))
    return replace(asked, undrains=True, drain=replace(drain, toward=None))


def with_vgpus(result: HostState, card: Card, asked: Reslice) -> Reslice:
    """Without mdevs, the VFs get the types of the new slices, unless something else keeps them."""
    view, goal = result.view, frozenset(asked.goal)
    is_anothers = not vfio_layouts.is_listed(view, card) and any(vf.active for vf in view.on(card))
    if card.has_mdevs or is_anothers or not goal:
        return asked
    vgpus = vfio_layouts.record(view, card, goal)
    if vfio_layouts.is_listed(view, card):
        now = solver.counts(piece.place for piece in card.hardware.slices) if card.hardware else {}
        if now == solver.counts(goal) or vfio_layouts.breaks_the_offer(view, card, goal, vgpus):
            return asked
    return replace(asked, vgpus=vgpus)


def unmapped(result: HostState, card: Card, goal: Collection[SlicePosition]) -> Iterator[str]:
    """What nova.conf needs before it can offer each of these slices."""
    assert card.hardware
    vfs = result.view.on(card)
    if not card.has_mdevs:
        return
    spare = [vf.address for vf in vfs if vf.available is not None and not (vf.type or vf.busy)]
    for profile in card.hardware.profiles:
        kinds = [kind.id for kind in card.hardware.types if kind.profile_id == profile.id]
        offering = [
            vf for vf in vfs if (vf.active.type if vf.busy and vf.active else vf.type) in kinds
        ]
        lacking = sum(place in goal for place in profile.places) - len(offering)
        if lacking <= 0:
            continue
        head = f"nova.conf cannot offer {count(lacking, profile.name + ' slice')}"
        kind = next((k for k in kinds if k in result.view.mapping.types), next(iter(kinds), None))
        if kind is None:
            yield f"{head}: the driver has no vGPU type for that profile."
        elif len(spare) < lacking or not result.view.mapping.types:
            yield f"{head}. Use the groups from nova-mig config generate, and restart nova-compute."
        else:
            name, new = f"CUSTOM_MIG_{notation.as_class(profile.name)}", ""
            if kind not in result.view.mapping.types:
                new = f", with mdev_class = {name}, and enable {kind}"
            yield (
                f"{head}. Add {', '.join(spare[:lacking])} to device_addresses in [mdev_{kind}]"
                f"{new}. Then restart nova-compute."
            )
            del spare[:lacking]


def choices(result: HostState, card: Card, *, every: bool) -> list[Layout]:
    """The layouts that fill the idle space, each once. By default, those that Nova can offer."""
    assert card.hardware
    layout, hardware = layout_of(result, card), card.hardware
    if not (every or card.has_mdevs):  # Nova offers one type on such a card.
        typed = {kind.profile_id for kind in hardware.types}
        full = ({p.id: p.max_count} for p in solver.largest_first(layout.profiles) if p.id in typed)
        return list(filter(None, map(layout.solve, full)))
    mapped = [kind.profile_id for vf in result.view.on(card) if (kind := hardware.type(vf.type))]
    offered = [
        replace(profile, max_count=min(profile.max_count, mapped.count(profile.id)))
        for profile in layout.profiles
        if profile.id in mapped
    ]
    profiles = layout.profiles if every else offered or solver.plain(layout.profiles)
    targets = {
        frozenset(solver.counts(found).items()) for found in solver.maximal(profiles, layout.busy)
    }
    whole = [Counter(dict(target)) for target in targets]
    fullest = [target for target in whole if not any(target < other for other in whole)]
    found = (layout.solve(target) for target in fullest)
    return sorted(
        (option for option in found if option is not None),
        key=lambda option: sorted(map(notation.by_size, option)),
    )
