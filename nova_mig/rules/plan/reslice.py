"""The steps that take a card to the layout that was asked for, around its busy slices."""

from collections.abc import Iterator
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Mdev
from nova_mig.model.host import Host
from nova_mig.model.labels import VERIFIED, Labels
from nova_mig.model.layout import Layout, Place
from nova_mig.model.step import Action, SliceOn, Step
from nova_mig.rules.frameworks import vfio
from nova_mig.rules.join import allotment, busy_slices, cards
from nova_mig.rules.join.allotment import Allotment
from nova_mig.rules.join.busy_slices import Space
from nova_mig.rules.join.cards import Card
from nova_mig.rules.join.state import View
from nova_mig.rules.layouts import solver
from nova_mig.rules.plan import drift, repair


def goal(view: View, card: Card, room: Space) -> Layout | None:
    """None if nothing is asked, or if a server has come to stand in the way."""
    intents = view.host.intents
    if intents and intents.drain(card.address):
        return room.busy
    if intents and (asked := intents.reslice(card.address)) and room.busy <= set(asked.goal):
        return frozenset(asked.goal)
    return None


def amend(view: View, shares: Allotment, usual: list[Step]) -> list[Step]:
    """Replaces the usual steps of each such card."""
    plans: dict[PciAddress | None, list[Step]] = {}
    for card in filter(cards.is_sliceable, view.cards.values()):
        room = busy_slices.of(view, shares, card)
        wanted = goal(view, card, room)
        if wanted is not None and (wanted != room.now or _bare(card, wanted - room.busy)):
            ours = repair.only_on(view, card.address, usual)
            first = [s for s in ours if s.action is Action.RESTORE and not s.settle]
            plans[card.address] = first or _steps(view, shares, card, room, wanted)
    steps = repair.leave_out(
        view, usual, lambda s: (s.vf and cards.owner(view.host, s.vf)) in plans
    )
    for more in plans.values():
        # Each card's plan counts on all the room under a cap, so the later waits a round.
        spent = {repair.capped(view, step, Action.PIN) for step in steps} - {None}
        steps += repair.without_pins(view, more, spent)
    return [*_withdrawals(view), *steps]


def _withdrawals(view: View) -> Iterator[Step]:
    for vf in view.vfs.values():
        if vf.drained and vf.provider and VERIFIED in vf.provider.traits and not vf.excluded:
            dropped = Labels(frozenset([VERIFIED]))
            yield Step(Action.LABEL, vf.provider, "its card is drained", dropped=dropped)


def _bare(card: Card, places: Layout) -> Layout:
    """A run that was killed can leave a slice without its compute instance."""
    assert card.hardware
    return frozenset(piece.place for piece in card.hardware.slices if not piece.complete) & places


def is_new(view: View, shares: Allotment, card: Card) -> bool:
    """No server can be on this card or be sent to it, whatever cannot be read of Nova's side."""
    host = view.host
    unused = not any(vf.mdevs or vf.busy for vf in view.on(card))
    untouched = host.domains is not None or not (host.mdevs or host.last_seen.mdevs)
    return host.nova.started_at is None and unused and untouched and not shares.missing


def on_new_cards(view: View, shares: Allotment) -> Iterator[Step]:
    """A host that Nova does not use yet has no nova.conf to trust, nor a provider to read."""
    for card in view.cards.values():
        if cards.is_sliceable(card) and is_new(view, shares, card):
            room = busy_slices.of(view, shares, card)
            if (wanted := goal(view, card, room)) is not None:
                steps = (*_destroys(card, room.now - wanted), *_creates(card, room, wanted))
                yield from (replace(step, local=True, settle=False) for step in steps)


def _destroys(card: Card, going: Layout) -> Iterator[Step]:
    for place in solver.ordered(going):
        yield Step(Action.DESTROY, SliceOn(card.address, place), "it is idle", settle=True)


def _creates(card: Card, room: Space, wanted: Layout) -> Iterator[Step]:
    """A profile that a stopped server has comes last: its new slices could not be taken back."""
    new = solver.ordered((wanted - room.now) | _bare(card, wanted - room.busy))
    running = (
        solver.counts(p.place for p in card.hardware.slices if p.mdev) if card.hardware else {}
    )
    unsure = {key for key, n in room.in_use.items() if n > running.get(key, 0)}
    for place in sorted(new, key=lambda place: place.profile_id in unsure):
        yield Step(Action.CREATE, SliceOn(card.address, place), "the new layout has it")


def _steps(view: View, shares: Allotment, card: Card, room: Space, wanted: Layout) -> list[Step]:
    going = room.now - wanted
    fences, down = _down(view, shares, card, going)
    future = view.host
    for step in (*fences, *down):
        future = drift.after(future, step)
    later = _as_planned(view, card, future, wanted)
    # Where a profile keeps some slices, the rest of the plan pins those again.
    pins = [step for step in later if step.action is Action.PIN and not _shares(card, step)]
    up: list[Step] = []
    for create in _creates(card, room, wanted):
        assert isinstance(create.target, SliceOn)
        pin = next((p for p in pins if _fits(card, p, create.target.place)), None)
        pins = [other for other in pins if other is not pin]
        up += [create, *filter(None, [pin])]
    losses = {s.vf: s for s in _as_planned(view, card, _unfenced(view, future), wanted)}
    early = (Action.FENCE, Action.UNDEFINE, Action.REMOVE)
    return [
        *(_with_losses(fence, losses.get(fence.vf)) for fence in fences),
        *(step for step in later if step.action is Action.FENCE),
        *down,
        *(step for step in later if step.action in early[1:]),
        *(_restores_first(later, up, pins)),
        *(step for step in later if step.action is Action.PIN and _shares(card, step)),
        *(step for step in later if step.action in (Action.LIFT, Action.RETIRE)),
    ]


def _restores_first(later: list[Step], up: list[Step], pins: list[Step]) -> list[Step]:
    """A server that waits for a new slice gets it before any pin: the next round has those."""
    restores = [step for step in later if step.action is Action.RESTORE]
    creates = [step for step in up if step.action is Action.CREATE]
    others = [step for step in up if step.action is Action.PIN]
    return [*creates, *restores, *others, *pins] if restores else [*pins, *up]


def _unfenced(view: View, future: Host) -> Host:
    return replace(future, tree=view.host.tree)


def _with_losses(fence: Step, planned: Step | None) -> Step:
    lost = planned if planned and planned.action is Action.FENCE else fence
    return replace(fence, lost_traits=lost.lost_traits, lost_aggregates=lost.lost_aggregates)


def _shares(card: Card, pin: Step) -> bool:
    """Such a pin may count on any of the new slices."""
    assert card.hardware and isinstance(pin.target, Mdev)
    kind = card.hardware.type(pin.target.type)
    return kind is not None and card.hardware.is_shared(kind.profile_id)


def _fits(card: Card, pin: Step, place: Place) -> bool:
    assert card.hardware and isinstance(pin.target, Mdev)
    kind = card.hardware.type(pin.target.type)
    return kind is not None and kind.profile_id == place.profile_id


def _as_planned(view: View, card: Card, future: Host, wanted: Layout) -> list[Step]:
    """The usual plan for this card, once it has the new layout."""
    projected = View(
        busy_slices.project(future, {card.address: wanted}, view.mapping.types), view.mapping
    )
    steps = repair.plan(projected, allotment.share_out(projected))
    return repair.only_on(projected, card.address, steps)


def _down(
    view: View, shares: Allotment, card: Card, going: Layout
) -> tuple[list[Step], list[Step]]:
    """The driver does not say which slice an idle mdev has, so all of that profile go first."""
    fences: list[Step] = []
    steps: list[Step] = []
    for key in dict.fromkeys(place.profile_id for place in solver.ordered(going)):
        family = [pool for at, pool in shares.pools.items() if at[:2] == (card.address, key)]
        idle = [mdev for pool in family for mdev in pool.idle]
        reason = f"a {family[0].name} slice is about to go"
        for vf in view.on(card):
            affected = any(shares.pool(vf, vf.type) is pool for pool in family) or vf.active in idle
            fenced = any(fence.vf == vf.address for fence in fences)
            if affected and vf.provider and vf.provider.capacity and not (vf.busy or vf.excluded):
                fences += [] if fenced else [Step(Action.FENCE, vf.provider, reason)]
        fences = fences or list(vfio.fence(view, card, reason) if idle else ())
        steps += repair.removal_steps([(mdev, reason) for mdev in idle])
        steps += _destroys(card, frozenset(place for place in going if place.profile_id == key))
    return fences, steps
