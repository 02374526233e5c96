"""What layout set, drain and undrain may ask of a card, and why not."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from nova_mig.model.layout import Drain, Layout, Place, Reslice
from nova_mig.rules.assessment import Assessment
from nova_mig.rules.case import count
from nova_mig.rules.join import busy_slices, cards
from nova_mig.rules.join.busy_slices import Space
from nova_mig.rules.join.cards import Card, State
from nova_mig.rules.layouts import notation, solver
from nova_mig.rules.plan import reslice


@dataclass(frozen=True)
class Refusal:
    reason: str


def room_of(result: Assessment, card: Card) -> Space:
    return busy_slices.of(result.view, result.shares, card)


def is_off(card: Card) -> bool:
    return bool(card.hardware and card.gpu and (not card.hardware.mig or card.gpu.sriov_vfs == 0))


def obstacle(result: Assessment, card: Card) -> Refusal | None:
    """Why this card may not be changed at all."""
    if card.state in (State.FOREIGN, State.UNSUPPORTED):
        return Refusal(f"{card.address} is left alone: {card.reason}.")
    if result.view.is_time_sliced(card):
        return Refusal(f"{card.address} is mapped to time-sliced types, which have no slices.")
    if card.gpu and card.gpu.has_typeless_vfs:
        return Refusal(f"{card.address} {cards.TYPELESS}. {cards.typeless_fix(card.address)}")
    if not (is_off(card) or cards.is_sliceable(card)):
        return Refusal(f"{card.address} {card.reason if card.fix else 'has no MIG'}. {card.fix}")
    if result.doubt and not reslice.is_new(result.view, result.shares, card):
        return Refusal(f"nova.conf cannot be trusted ({result.doubt.value}). Run nova-mig audit.")
    filled = any(vf.active for vf in result.view.on(card))
    if is_off(card) and card.hardware and (card.hardware.slices or filled):
        return Refusal(
            f"{card.address} lacks MIG mode or VFs, and turning those on would erase its slices "
            "or mdevs. Remove them first."
        )
    return None


def to_layout(result: Assessment, card: Card, target: solver.Counts) -> Reslice | Refusal:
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


def _reslice(result: Assessment, card: Card, room: Space, goal: Layout) -> Reslice:
    """After a kill, the layout to go back to is still the one from before the first attempt."""
    earlier = result.host.intents.reslice(card.address) if result.host.intents else None
    former = (earlier.former or earlier.goal) if earlier else solver.ordered(room.now)
    return Reslice(card.address, solver.ordered(goal), former)


def to_drain(result: Assessment, card: Card) -> Drain | Refusal:
    intents = result.host.intents
    if intents and (drain := intents.drain(card.address)):
        return drain
    asked = intents.reslice(card.address) if intents else None
    seen = [seen.slices for seen in result.host.last_seen.cards if seen.address == card.address]
    now = solver.ordered(piece.place for piece in card.hardware.slices) if card.hardware else ()
    if card.state is State.UNREADABLE and not (asked or seen):
        return Refusal(f"{card.address} cannot be read, and no layout is on record to bring back.")
    unready = card.state in (State.NOT_READY, State.UNREADABLE)
    return Drain(card.address, asked.goal if asked else seen[0] if unready and seen else now)


def to_undrain(result: Assessment, card: Card, drain: Drain) -> Reslice:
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


def unmapped(result: Assessment, card: Card, goal: Collection[Place]) -> Iterator[str]:
    """What nova.conf needs before it can offer each of these slices."""
    assert card.hardware
    vfs = result.view.on(card)
    if card.vfio:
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


def choices(result: Assessment, card: Card, *, every: bool) -> list[Layout]:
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
