"""The steps that take a card to the layout that was asked for, around its busy slices."""

from collections.abc import Iterator
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Vgpu
from nova_mig.model.host import Host
from nova_mig.model.labels import VERIFIED, Labels
from nova_mig.model.layout import Layout
from nova_mig.model.plan import Plan
from nova_mig.model.step import Action, SliceOn, Step
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join import allotment, busy_slices, cards
from nova_mig.rules.host.join.allotment import Allotment
from nova_mig.rules.host.join.busy_slices import CardLayout
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.join.state import JoinedHost
from nova_mig.rules.host.layouts import progress
from nova_mig.rules.host.plan import drift, policies, repair
from nova_mig.rules.slices import solver


def goal(view: JoinedHost, card: Card, layout: CardLayout) -> Layout | None:
    """None if nothing is asked, or if a server has come to stand in the way."""
    intents = view.host.intents
    if intents and intents.drain(card.address):
        # Nova undoes the fence of a VF that it can use. That of a card's provider lasts.
        return layout.busy if card.has_mdevs else None
    if intents and (asked := intents.reslice(card.address)) and layout.busy <= set(asked.goal):
        is_free = layout.admits(frozenset(asked.goal)) and not progress.is_taken(view, card, asked)
        return frozenset(asked.goal) if is_free else None
    return None


def amend(state: HostState, usual: Plan) -> Plan:
    """Replaces the usual steps of each card that is to get another layout."""
    view, allotted = state.view, state.allotted
    plans: dict[PciAddress | None, Plan] = {}
    for card in filter(cards.is_sliceable, view.cards.values()):
        if not (view.host.intents and view.host.intents.has(card.address)):
            continue
        layout = busy_slices.of(view, allotted, card)
        wanted = goal(view, card, layout)
        if wanted is not None and (wanted != layout.now or _bare(card, wanted - layout.busy)):
            ours = Plan(policies.only_cards([card.address])(state, usual).steps)
            first = policies.hold(view, ours, _can_wait, "a server's mdev comes first")
            steps = () if first.steps else tuple(to_layout(state, card, layout, wanted))
            plans[card.address] = first if first.steps else Plan(steps)

    def is_replaced(step: Step) -> bool:
        return policies.card_of(view.host, step) in plans

    rest = policies.hold(view, usual, is_replaced, "")
    steps, held = rest.steps, tuple(item for item in rest.held if not is_replaced(item.step))
    for more in plans.values():
        # Each card's plan counts on all the room under a cap, so the later waits a round.
        spent = {policies.capped(view, step, Action.PIN) for step in steps} - {None}
        allowed = policies.hold_pins(view, more, spent)
        steps, held = steps + allowed.steps, held + allowed.held
    return Plan((*_withdrawals(view), *steps), held)


def _can_wait(step: Step) -> bool:
    return step.action is not Action.RESTORE or step.needs_settle


def _withdrawals(view: JoinedHost) -> Iterator[Step]:
    for vf in view.vfs.values():
        if vf.drained and vf.provider and VERIFIED in vf.provider.traits and not vf.excluded:
            dropped = Labels(frozenset([VERIFIED]))
            yield Step(Action.LABEL, vf.provider, "its card is drained", dropped=dropped)


def _bare(card: Card, places: Layout) -> Layout:
    """A run that was killed can leave a slice without its compute instance."""
    assert card.hardware
    return frozenset(piece.place for piece in card.hardware.slices if not piece.complete) & places


def on_new_cards(state: HostState) -> Iterator[Step]:
    """A host that Nova does not use yet has no nova.conf to trust, nor a provider to read."""
    view, allotted = state.view, state.allotted
    for card in view.cards.values():
        if cards.is_sliceable(card) and state.is_new(card):
            layout = busy_slices.of(view, allotted, card)
            if (wanted := goal(view, card, layout)) is not None:
                steps = (*_destroys(card, layout.now - wanted), *_creates(card, layout, wanted))
                yield from (replace(step, host_only=True, needs_settle=False) for step in steps)


def _destroys(card: Card, going: Layout) -> Iterator[Step]:
    for place in solver.ordered(going):
        yield Step(Action.DESTROY, SliceOn(card.address, place), "it is idle", needs_settle=True)


def _creates(card: Card, layout: CardLayout, wanted: Layout) -> Iterator[Step]:
    """A profile that a stopped server has comes last: its new slices could not be taken back."""
    new = solver.ordered((wanted - layout.now) | _bare(card, wanted - layout.busy))
    running = (
        solver.counts(p.place for p in card.hardware.slices if p.mdev) if card.hardware else {}
    )
    unsure = {key for key, n in layout.in_use.items() if n > running.get(key, 0)}
    for place in sorted(new, key=lambda place: place.profile_id in unsure):
        yield Step(Action.CREATE, SliceOn(card.address, place), "the new layout has it")


def to_layout(state: HostState, card: Card, layout: CardLayout, wanted: Layout) -> list[Step]:
    view, allotted, going = state.view, state.allotted, layout.now - wanted
    fences, down = _down(view, allotted, card, going)
    future = view.host
    for step in (*fences, *down):
        future = drift.after(future, step)
    # Without mdevs an empty VF is filled at once, but here it has to wait for its slice.
    later = [
        replace(step, skips_waits=False) if vfio.is_fill(step) else step
        for step in _as_planned(view, card, future, wanted)
    ]
    # Where a profile keeps some slices, the rest of the plan pins those again.
    pins = [step for step in later if step.action is Action.PIN and not _shares_a_slice(card, step)]
    fenced = {step.vf for step in (*fences, *later) if step.action is Action.FENCE}
    pins.sort(key=lambda pin: _urgency(view, pin, fenced))
    pins, up = _paired(card, pins, list(_creates(card, layout, wanted)))
    losses = {s.vf: s for s in _as_planned(view, card, _unfenced(view, future), wanted)}
    early = (Action.ANNOUNCE, Action.UNDEFINE, Action.DEFINE, Action.REMOVE)
    return [
        *(_with_losses(fence, losses.get(fence.vf)) for fence in fences),
        *(step for step in later if step.action is Action.FENCE),
        *down,
        *(step for step in later if step.action in early),
        *(_restores_first(later, up, pins)),
        *(step for step in later if step.action is Action.PIN and _shares_a_slice(card, step)),
        *(step for step in later if step.action in (Action.LIFT, Action.RETIRE)),
    ]


def _urgency(view: JoinedHost, pin: Step, fenced: set[PciAddress | None]) -> int:
    """First the VFs that servers wait on, and then those on which a claim can land."""
    assert pin.vf
    vf = view.vfs[pin.vf]
    if vf.busy:
        return 0
    return 1 if vf.provider and vf.provider.capacity and pin.vf not in fenced else 2


def _paired(card: Card, pins: list[Step], creates: list[Step]) -> tuple[list[Step], list[Step]]:
    """The pins for slices that exist, and each new slice followed by its own pin.

    Pins come most urgent first, so the first of them get the slices that are free already.
    """
    ready = []
    for pin in pins:
        rivals = [other for other in pins if other not in ready and _same_slice(card, pin, other)]
        if len(rivals) > sum(_same_slice(card, pin, create) for create in creates):
            ready.append(pin)
    waiting, paired = [pin for pin in pins if pin not in ready], []
    for create in creates:
        paired.append(create)
        if own := next((pin for pin in waiting if _same_slice(card, pin, create)), None):
            waiting.remove(own)
            paired.append(own)
    return ready, paired


def _restores_first(later: list[Step], up: list[Step], pins: list[Step]) -> list[Step]:
    """A server that waits for a new slice gets it before any pin: the next round has those."""
    restores = [step for step in later if step.action is Action.RESTORE]
    creates = [step for step in up if step.action is Action.CREATE]
    others = [step for step in up if step.action is Action.PIN]
    return [*creates, *restores, *others, *pins] if restores else [*pins, *up]


def _unfenced(view: JoinedHost, future: Host) -> Host:
    return replace(future, tree=view.host.tree)


def _with_losses(fence: Step, planned: Step | None) -> Step:
    lost = planned if planned and planned.action is Action.FENCE else fence
    return replace(fence, lost_traits=lost.lost_traits, lost_aggregates=lost.lost_aggregates)


def _shares_a_slice(card: Card, pin: Step) -> bool:
    """Such a pin may count on any of the new slices."""
    assert card.hardware and isinstance(pin.target, Vgpu)
    kind = card.hardware.type(pin.target.type)
    return kind is not None and card.hardware.is_shared(kind.profile_id)


def _same_slice(card: Card, one: Step, other: Step) -> bool:
    return _profile(card, one) == _profile(card, other)


def _profile(card: Card, step: Step) -> int | None:
    """That of the slice which the step creates, or pins."""
    if isinstance(step.target, SliceOn):
        return step.target.place.profile_id
    assert card.hardware and isinstance(step.target, Vgpu)
    kind = card.hardware.type(step.target.type)
    return kind.profile_id if kind else None


def _as_planned(view: JoinedHost, card: Card, future: Host, wanted: Layout) -> list[Step]:
    """The usual plan for this card, once it has the new layout."""
    resliced = busy_slices.project(future, {card.address: wanted}, view.mapping.types)
    projected = JoinedHost(resliced, view.mapping, view.approved_vfs)
    whole = Plan(tuple(repair.plan(projected, allotment.share_out(projected))))

    def is_elsewhere(step: Step) -> bool:
        return policies.card_of(future, step) != card.address

    return list(policies.hold(projected, whole, is_elsewhere, "").steps)


def _down(
    view: JoinedHost, allotted: Allotment, card: Card, going: Layout
) -> tuple[list[Step], list[Step]]:
    """The driver does not say which slice an idle mdev has, so all of that profile go first."""
    fences: list[Step] = []
    steps: list[Step] = []
    for key in dict.fromkeys(place.profile_id for place in solver.ordered(going)):
        family = [pool for at, pool in allotted.pools_on(card).items() if at[1] == key]
        idle = [mdev for pool in family for mdev in pool.idle]
        reason = f"a {family[0].name} slice is about to go"
        for offer in view.offers_on(card):
            # A provider of one VF loses its offer with the slice, and a card's only with a vGPU.
            follows = card.has_mdevs
            affected = any(
                vf.active in idle or (follows and allotted.pool(vf, vf.type) in family)
                for vf in offer.vfs
            )
            due = offer.is_open and all(s.target != offer.provider for s in fences)
            if affected and due and offer.may_fence and not offer.left_over:
                fences.append(offer.fence(reason))
        steps += repair.removal_steps(view, [(mdev, reason) for mdev in idle])
        steps += _destroys(card, frozenset(place for place in going if place.profile_id == key))
    return fences, steps
