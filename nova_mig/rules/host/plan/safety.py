"""The one check of the safety rules, which every plan must pass, whichever planner made it.

It plays the plan forward. Each rule is a function that says what is wrong, or else None.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.goals import Goals
from nova_mig.model.gpu import Vgpu
from nova_mig.model.placement import Provider, Retired
from nova_mig.model.plan import Plan, Violation
from nova_mig.model.step import Action, SliceOn, Step, WholeCard
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join import busy_slices
from nova_mig.rules.host.join.cards import Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.join.offers import Offer
from nova_mig.rules.host.join.state import VfState
from nova_mig.rules.host.layouts import turn_on
from nova_mig.rules.host.plan import outcome, policies
from nova_mig.rules.host.plan.ledger import Ledger
from nova_mig.rules.nova import retirement
from nova_mig.rules.nova.trust import Doubt

_TAKES_A_VGPU = (Action.UNDEFINE, Action.REMOVE)
_MAKES_A_VGPU = (Action.PIN, Action.RESTORE)
_MAY_SPOIL_AN_OFFER = (*_MAKES_A_VGPU, Action.LIFT, Action.DESTROY)
# The steps for which the rules below have been thought through.
_KNOWN: dict[type, tuple[Action, ...]] = {
    Vgpu: (*_TAKES_A_VGPU, *_MAKES_A_VGPU, Action.DEFINE, Action.ANNOUNCE),
    Provider: (Action.FENCE, Action.LIFT, Action.RETIRE, Action.LABEL),
    Retired: (Action.DELETE, Action.LABEL),
    SliceOn: (Action.CREATE, Action.DESTROY),
    WholeCard: (Action.ENABLE_MIG, Action.ENABLE_VFS),
}


@dataclass(frozen=True)
class Moment:
    """A step that is about to be taken, and the host as the steps before it have left it."""

    state: HostState
    goals: Goals
    step: Step
    ledgers: dict[PciAddress, Ledger]
    ledger: Ledger | None  # That of the step's card.

    @property
    def vf(self) -> VfState | None:
        return self.state.view.vfs.get(self.step.vf) if self.step.vf else None

    @property
    def offer(self) -> Offer | None:
        """The one that the step changes, or else the one that stands for its VF."""
        offers = self.ledger.offers if self.ledger else ()
        if isinstance(self.step.target, Provider):
            return next((o for o in offers if o.provider.uuid == self.step.key), None)
        vf = self.vf
        return next((o for o in offers if not o.left_over and any(v is vf for v in o.vfs)), None)

    @property
    def layout(self) -> busy_slices.CardLayout:
        """Of the step's card, before the plan."""
        assert self.ledger
        return busy_slices.of(self.state.view, self.state.allotted, self.ledger.card)

    @property
    def is_on_offer(self) -> bool:
        offer = self.offer
        return bool(self.ledger and offer and self.ledger.is_open(offer))


def _is_known(now: Moment) -> str | None:
    known = now.step.action in _KNOWN.get(type(now.step.target), ())
    return None if known else "no rule knows that kind of step"


def _takes_nothing_busy(now: Moment) -> str | None:
    step, view, target = now.step, now.state.view, now.step.target
    if step.action in (Action.FENCE, Action.RETIRE) and (offer := now.offer) and offer.busy:
        has_many = offer.is_by_card or (offer.vfs[0].is_card and offer.provider.allocated)
        if not (has_many and step.action is Action.FENCE):
            return "a server has the provider"
        if offer.spared and not step.spares_use:
            return "this Placement would then refuse to migrate the card's servers"
    if step.action in _TAKES_A_VGPU and isinstance(target, Vgpu):
        unstartable = (
            step.host_only and step.action is Action.UNDEFINE and view.cannot_start(target)
        )
        if view.is_ours(target) and not (view.may_take(target) or unstartable):
            return "a server has the vGPU, or its VF"
    if isinstance(target, SliceOn) and now.ledger and (hardware := now.ledger.card.hardware):
        # Giving a slice the compute instance that it lacks takes nothing.
        works = any(piece.place == target.place and piece.can_start for piece in hardware.slices)
        if target.place in now.layout.busy and (works or step.action is Action.DESTROY):
            return "a server has the slice, or may have it"
    elif isinstance(target, WholeCard) and now.ledger:
        if now.ledger.made:
            return "that would remove a vGPU that the plan has just made"
        obstacle = turn_on.obstacle(now.state, now.ledger.card)
        return obstacle and f"the card {obstacle}"
    return None


def _fences_first(now: Moment) -> str | None:
    step, ledger = now.step, now.ledger
    if step.action not in (*_TAKES_A_VGPU, Action.RETIRE, Action.DESTROY):
        return None
    if not (step.needs_settle or step.host_only):
        return "it does not wait for claims in flight"
    if isinstance(step.target, SliceOn):
        assert ledger
        view, profile = now.state.view, step.target.place.profile_id
        for vgpu in (vgpu for vgpus in ledger.active.values() for vgpu in vgpus):
            kind = ledger.type(vgpu.type)
            if kind and kind.profile_id == profile and view.may_take(vgpu):
                return "an idle vGPU may still be on the slice"
        return None
    if step.host_only:
        return None
    offer, vf = now.offer, now.vf
    matters = offer and vf and (offer.card.has_mdevs or (vf.passthrough and vf.active))
    exposed = offer and (matters or step.action is Action.RETIRE) and offer.may_fence
    return "its provider is not fenced" if exposed and now.is_on_offer else None


def _writes_only_differences(now: Moment) -> str | None:
    if now.step.action is Action.FENCE and not now.is_on_offer:
        return "the provider is fenced already"
    if now.step.action is Action.LIFT and now.ledger and now.step.key not in now.ledger.fenced:
        return "the provider is not fenced"
    return None


def _retires_with_care(now: Moment) -> str | None:
    host, target = now.state.host, now.step.target
    if isinstance(target, Retired) and now.step.action is Action.DELETE:
        due = retirement.deletable_at(host.nova, target)
        return "Nova may still have it" if due is None or due > host.observed_at else None
    if now.step.action is Action.RETIRE:
        orphan = now.state.view.orphan(now.vf) if now.vf and now.vf.changeable else None
        is_orphan = orphan is not None and orphan.uuid == now.step.key
        return None if is_orphan else "it is no orphan on a card that is ready"
    return None


def _touches_only_ours(now: Moment) -> str | None:
    step, view, target = now.step, now.state.view, now.step.target
    if isinstance(target, Provider):
        ours = now.offer is not None and not now.offer.excluded
    elif isinstance(target, Vgpu) and step.action in _MAKES_A_VGPU:
        ours = now.vf is not None and now.vf.changeable
    elif isinstance(target, Vgpu):
        ours = view.is_ours(target) or (step.host_only and view.cannot_start(target))
    elif isinstance(target, SliceOn):
        ours = now.ledger is not None and now.ledger.card.state in (
            Readiness.READY,
            Readiness.UNMAPPED,
        )
        ours = ours or (step.host_only and now.goals.boot is not None)
    else:
        ours = True
    return None if ours else "it is not ours to change"


def _may_go_alone(now: Moment) -> bool:
    """Whether a step can do without Placement and without a nova.conf that is trusted."""
    step, state = now.step, now.state
    if isinstance(step.target, SliceOn | WholeCard):
        return bool(now.goals.boot or (now.ledger and state.is_new(now.ledger.card)))
    if state.host.domains is None:
        return False
    before_nova = now.goals.boot is not None and state.host.nova.started_at is None
    former = step.action is Action.UNDEFINE or (step.action is Action.PIN and not state.doubt)
    return step.action is Action.RESTORE or vfio.is_fill(step) or (before_nova and former)


def _rests_on_what_was_seen(now: Moment) -> str | None:
    step, state = now.step, now.state
    if step.host_only:
        return None if _may_go_alone(now) else "it cannot do without Placement and nova.conf"
    unreadable = now.ledger is not None and now.ledger.card.state is Readiness.UNREADABLE
    withdraws = step.action is Action.LABEL or (step.action is Action.FENCE and unreadable)
    offer = now.offer if step.action is Action.FENCE and state.host.domains is not None else None
    if state.is_blind and not (withdraws or (offer and vfio.why_false_now(state.view, offer))):
        return "libvirt, Placement or the drains could not be read"
    if unreadable and not (withdraws or policies.takes_nothing(step)):
        return "its card could not be read"
    return None


def _rests_on_novas_mapping(now: Moment) -> str | None:
    doubt = now.state.doubt
    harmless = doubt is Doubt.RESTART and policies.needs_no_mapping(now.state.view, now.step)
    return doubt.value if doubt and not (now.step.host_only or harmless) else None


def _stays_under_the_cap(now: Moment) -> str | None:
    view, target = now.state.view, now.step.target
    kind = policies.capped(view, now.step, Action.PIN)
    if not (kind and now.ledger and isinstance(target, Vgpu)):
        return None
    counted = sum(
        vgpu.type == vf.type == kind
        for ledger in now.ledgers.values()
        for vf in ledger.vfs
        for vgpu in ledger.active[vf.address]
    )
    counted_already = (target.uuid, target.vf) in now.ledger.defined
    past = counted >= view.mapping.caps[kind] and not counted_already
    return "Nova would drop every provider of the type" if past else None


def _can_be_taken_and_cut_short(now: Moment) -> str | None:
    step, ledger, vf, target = now.step, now.ledger, now.vf, now.step.target
    if not (ledger and vf and isinstance(target, Vgpu)):
        return None
    active = ledger.active[vf.address]
    if step.action in _MAKES_A_VGPU:
        has_room = ledger.room(target.type, ledger.held()) and (vf.is_card or not active)
        return None if has_room else "there is no room for it"
    if step.action is not Action.UNDEFINE and all(vgpu.uuid != target.uuid for vgpu in active):
        return "the vGPU is not there"
    if step.action is Action.REMOVE and (target.uuid, target.vf) in ledger.defined:
        return "its definition would stay, and stop nova-compute"
    return None


def _was_asked_for(now: Moment) -> str | None:
    step, ledger, target = now.step, now.ledger, now.step.target
    if step.action is Action.PIN and isinstance(target, Vgpu):
        mapped = now.vf is not None and now.vf.reported_by_nova and now.vf.type == target.type
        return None if mapped else "its VF is not mapped to that type"
    if not (isinstance(target, SliceOn) and ledger and ledger.hardware):
        return None
    intents = now.state.host.intents
    asked = intents.reslice(target.card) if intents else None
    if step.action is Action.DESTROY:
        drained = intents is not None and intents.drain(target.card) is not None
        wanted = drained or (asked is not None and target.place not in asked.goal)
        wanted = wanted or bool(now.goals.boot and now.layout.waiting)
    else:
        exists = any(piece.place == target.place for piece in ledger.hardware.slices)
        wanted = bool(exists or now.goals.boot or (asked and target.place in asked.goal))
    return None if wanted else "nobody asked for that"


def _leaves_room_for_servers(now: Moment) -> str | None:
    ledger, vf, target = now.ledger, now.vf, now.step.target
    if now.step.action is not Action.PIN or not (ledger and vf and isinstance(target, Vgpu)):
        return None
    if any(lost.vf is vf for lost in now.state.allotted.missing):
        return "a server's own vGPU has to come back there"
    if not ledger.awaits(vf) and not ledger.room(target.type, ledger.promised()):
        return "a server needs that room"
    return None


def _slices_no_room_that_servers_wait_for(now: Moment) -> str | None:
    step, ledger = now.step, now.ledger
    if step.action is not Action.CREATE or not (ledger and ledger.hardware):
        return None
    assert isinstance(step.target, SliceOn)
    layout, before = now.layout, frozenset(piece.place for piece in ledger.hardware.slices)
    spoils = layout.admits(before) and not layout.admits(before | {step.target.place})
    return f"that room is awaited by {', '.join(layout.waiting)}" if spoils else None


STEP_RULES: dict[Callable[[Moment], str | None], int] = {
    _takes_nothing_busy: 1,
    _fences_first: 2,
    _writes_only_differences: 3,
    _retires_with_care: 4,
    _touches_only_ours: 5,
    _rests_on_what_was_seen: 6,
    _is_known: 6,
    _rests_on_novas_mapping: 7,
    _stays_under_the_cap: 8,
    _can_be_taken_and_cut_short: 9,
    _was_asked_for: 10,
    _leaves_room_for_servers: 11,
    _slices_no_room_that_servers_wait_for: 11,
}


def verify(state: HostState, goals: Goals, plan: Plan) -> list[Violation]:
    view = state.view
    cards = {**{vf.card.address: vf.card for vf in view.vfs.values()}, **view.cards}
    ledgers = {address: Ledger(state, card) for address, card in cards.items()}
    found = list(_play(state, goals, plan, ledgers))
    if not (state.doubt or state.is_blind or plan.interim):
        unfinished = {policies.card_of(state.host, item.step) for item in plan.held}
        for address in sorted(ledgers):
            # What a held step would have mended is left as it is, and is no fault of the plan.
            before = Ledger(state, cards[address]) if address in unfinished else None
            for rule, number in outcome.RULES.items():
                known = dict(rule(before)) if before else {}
                new = (what for subject, what in rule(ledgers[address]) if subject not in known)
                if what := next(new, None):
                    found.append(Violation(number, address, what))
    return found


def _play(
    state: HostState, goals: Goals, plan: Plan, ledgers: dict[PciAddress, Ledger]
) -> Iterator[Violation]:
    for step in plan.steps:
        card = policies.card_of(state.host, step)
        ledger = ledgers.get(card) if card else None
        now = Moment(state, goals, step, ledgers, ledger)
        for rule, number in STEP_RULES.items():
            if what := rule(now):
                yield Violation(number, card, f"it would {step.deed}, though {what}")
        if step.action is Action.UNDEFINE:
            for twin in state.view.twins(step.key):
                if twin.vf:
                    ledgers[state.view.vfs[twin.vf].card.address].undefine(step.key)
        elif ledger and (spoilt := _spoils_an_offer(ledger, step)):
            yield Violation(2, card, f"it would {step.deed}, and so make an offer false: {spoilt}")


def _spoils_an_offer(ledger: Ledger, step: Step) -> str | None:
    """Takes the step. A server's vGPU that comes back at boot may spoil any."""
    matters = step.action in _MAY_SPOIL_AN_OFFER and not step.host_only
    before = ledger.false_offers() if matters else []
    ledger.take(step)
    after = ledger.false_offers() if matters else []
    return after[-1].provider.vf if len(after) > len(before) else None


def enforce(state: HostState, goals: Goals, plan: Plan) -> Plan:
    """Holds back the steps of each card that fails the check. Servers' vGPUs still come back."""
    for spared in ((Action.RESTORE,), (), ()):
        if not (violations := verify(state, goals, plan)):
            return plan
        plan = _hold_cards(state, plan, violations, spared)
    if verify(state, goals, plan):
        return policies.hold(state.view, plan, lambda step: True, "plan-unsafe")
    return plan


def _hold_cards(
    state: HostState, plan: Plan, violations: list[Violation], spared: tuple[Action, ...]
) -> Plan:
    cards = {violation.card for violation in violations}

    def is_unsafe(step: Step) -> bool:
        return policies.card_of(state.host, step) in cards and step.action not in spared

    known = dict.fromkeys((*plan.violations, *violations))
    return replace(
        policies.hold(state.view, plan, is_unsafe, "plan-unsafe"), violations=tuple(known)
    )
