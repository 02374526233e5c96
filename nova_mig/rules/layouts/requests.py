"""What layout set, drain and undrain may ask of a card, and why not."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from nova_mig.model.gpu import profile_of_type
from nova_mig.model.layout import Declared, Drain, Layout, Place, Reslice
from nova_mig.rules.case import count
from nova_mig.rules.join import busy_slices, cards
from nova_mig.rules.join.busy_slices import CardLayout
from nova_mig.rules.join.cards import Card, State
from nova_mig.rules.join.host_state import HostState
from nova_mig.rules.layouts import notation, solver
from nova_mig.rules.plan import turn_on


@dataclass(frozen=True)
class Refusal:
    reason: str


def room_of(result: HostState, card: Card) -> CardLayout:
    return busy_slices.of(result.view, result.allotted, card)


def obstacle(result: HostState, card: Card) -> Refusal | None:
    """Why this card may not be given another layout at all."""
    if card.state in (State.FOREIGN, State.UNSUPPORTED):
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
    result: HostState, card: Card, declared: Declared | None, wanted: Iterable[tuple[str, int]]
) -> Refusal | None:
    """Why layout set may not give the card these slices, whether or not they fit."""
    if declared and declared.slices is not None and dict(declared.slices) != dict(wanted):
        return Refusal(
            f"{declared.source} declares this card's layout, and the agent would restore it. "
            "Change it there."
        )
    if result.host.intents and result.host.intents.drain(card.address):
        return Refusal(f"{card.address} is drained. Run nova-mig undrain first.")
    return None


def is_drained_by_fences(result: HostState, card: Card) -> bool:
    """It has no slices to take. A card that is sick or not ready is the very one to be serviced."""
    return card.state in (State.UNREADABLE, State.NOT_READY) or result.view.is_time_sliced(card)


def against_a_drain(result: HostState, card: Card) -> Refusal | None:
    if not card.framework.provider_per_vf:
        return Refusal(
            f"Nova can take any VF of {card.address} that device_spec offers, with a vGPU "
            "or without. To drain it, take its VFs out of device_spec and restart nova-compute."
        )
    if not is_drained_by_fences(result, card) and not cards.is_sliceable(card):
        return Refusal(f"{card.address} has no vGPUs that nova-mig manages.")
    return None


def to_layout(result: HostState, card: Card, target: solver.Counts) -> Reslice | Refusal:
    room = room_of(result, card)
    if (goal := room.solve(target)) is not None:
        return _reslice(result, card, room, goal)
    nearest = notation.spell(solver.nearest(room.profiles, room.now, room.busy, target))
    if blocking := notation.in_the_way(room, target):
        running = (
            {piece.place for piece in card.hardware.slices if piece.mdev} if card.hardware else ()
        )
        held = "; ".join(
            f"{place} {'is' if place in running else 'may be'} held by "
            f"{', '.join(room.holders[place]) or 'something outside Nova'}"
            for place in solver.ordered(blocking)
        )
        cause = f"does not fit around the busy slices of {card.address}: {held}"
    else:
        cause = f"does not fit on {card.address}, even when that is empty"
    return Refusal(f"that layout {cause}. The nearest that fits is: {nearest}")


def _reslice(result: HostState, card: Card, room: CardLayout, goal: Layout) -> Reslice:
    """After a kill, the layout to go back to is still the one from before the first attempt."""
    earlier = result.host.intents.reslice(card.address) if result.host.intents else None
    former = (earlier.former or earlier.goal) if earlier else solver.ordered(room.now)
    return Reslice(card.address, solver.ordered(goal), former)


def to_drain(result: HostState, card: Card) -> Drain | Refusal:
    intents = result.host.intents
    if intents and (drain := intents.drain(card.address)):
        return drain
    asked = intents.reslice(card.address) if intents else None
    seen = [seen.slices for seen in result.host.last_seen.cards if seen.address == card.address]
    now = solver.ordered(piece.place for piece in card.hardware.slices) if card.hardware else ()
    if card.state is State.UNREADABLE and not (asked or seen):
        return Refusal(f"{card.address} cannot be read, and no layout is on record to bring back.")
    if asked:
        return Drain(card.address, asked.goal)
    # A card that layout set has emptied is on record as empty. Any other has been wiped.
    wiped = card.state in (State.NOT_READY, State.UNREADABLE) or not now
    return Drain(card.address, seen[0] if wiped and seen else now)


def to_undrain(result: HostState, card: Card, drain: Drain) -> Reslice:
    """With what fits of the kept layout, since this may be another card by now."""
    room = room_of(result, card)
    possible = {place for profile in room.profiles for place in profile.places}
    kept = frozenset(notation.as_now(place, room.profiles) for place in drain.layout)
    if not (kept <= possible and room.busy <= kept):
        known = {profile.name: profile.id for profile in room.profiles}
        wanted = [known[place.profile] for place in kept if place.profile in known]
        kept = solver.nearest(
            room.profiles, room.now, room.busy, {k: wanted.count(k) for k in wanted}
        )
    return replace(_reslice(result, card, room, kept), undrains=True)


def unmapped(result: HostState, card: Card, goal: Collection[Place]) -> Iterator[str]:
    """What nova.conf needs before it can offer each of these slices."""
    assert card.hardware
    vfs = result.view.on(card)
    if not card.framework.nova_sets_types:
        if any(vf.passthrough and not vf.active for vf in vfs) or not any(vf.type for vf in vfs):
            yield "Now bring vfs and device_spec into step. nova-mig config generate prints both."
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
    room, hardware = room_of(result, card), card.hardware
    mapped = [kind.profile_id for vf in result.view.on(card) if (kind := hardware.type(vf.type))]
    offered = [
        replace(profile, max_count=min(profile.max_count, mapped.count(profile.id)))
        for profile in room.profiles
        if profile.id in mapped
    ]
    profiles = room.profiles if every else offered or solver.plain(room.profiles)
    targets = {
        frozenset(solver.counts(found).items()) for found in solver.maximal(profiles, room.busy)
    }
    whole = [Counter(dict(target)) for target in targets]
    fullest = [target for target in whole if not any(target < other for other in whole)]
    found = (room.solve(target) for target in fullest)
    return sorted(
        (layout for layout in found if layout is not None),
        key=lambda layout: sorted(map(notation.by_size, layout)),
    )
