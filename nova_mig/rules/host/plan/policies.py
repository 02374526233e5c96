"""The modes of a run. Each is a filter that holds some of a plan's steps back, and says why."""

from collections.abc import Callable, Collection
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Vgpu
from nova_mig.model.host import Host
from nova_mig.model.placement import Provider
from nova_mig.model.plan import Held, Plan
from nova_mig.model.step import WHOLE_TOTAL, Action, Step
from nova_mig.rules.host.join.cards import Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.join.state import JoinedHost
from nova_mig.rules.nova.trust import Doubt

Policy = Callable[[HostState, Plan], Plan]
BackoffKey = tuple[PciAddress | None, bool]  # A card, and whether a server needs the step.


def card_of(host: Host, step: Step) -> PciAddress | None:
    return host.card_of(step.vf) if step.vf else None


def capped(view: JoinedHost, step: Step, *actions: Action) -> str | None:
    """The step's type, if it is one of these actions and the type has max_instances."""
    kind = step.target.type if isinstance(step.target, Vgpu) else None
    return kind if step.action in actions and kind in view.mapping.caps else None


def _move(plan: Plan, unwanted: Callable[[Step], bool], why: str) -> Plan:
    kept, held = [], list(plan.held)
    for step in plan.steps:
        if unwanted(step):
            held.append(Held(step, why))
        else:
            kept.append(step)
    return replace(plan, steps=tuple(kept), held=tuple(held))


def hold_pins(view: JoinedHost, plan: Plan, kinds: Collection[str | None]) -> Plan:
    """Holds the pins of these capped types, and the lifts that count on them."""
    vfs = {step.vf for step in plan.steps if capped(view, step, Action.PIN) in kinds}
    actions = (Action.PIN, Action.LIFT)
    return _move(plan, lambda s: s.vf in vfs and s.action in actions, "max_instances is reached")


def hold(view: JoinedHost, plan: Plan, unwanted: Callable[[Step], bool], why: str) -> Plan:
    """With a removal go the pins that count on its room under a cap, whatever their card."""
    removals = (capped(view, s, Action.REMOVE, Action.UNDEFINE) for s in plan.steps if unwanted(s))
    return hold_pins(view, _move(plan, unwanted, why), set(removals) - {None})


def takes_nothing(step: Step) -> bool:
    """Whether it is right whatever the mapping, and whatever else happens on its card."""
    allocated = isinstance(step.target, Provider) and step.target.allocated
    frees_a_server = step.action is Action.LIFT and allocated and step.most != WHOLE_TOTAL
    return step.action is Action.DELETE or frees_a_server


def needs_no_mapping(view: JoinedHost, step: Step) -> bool:
    address = card_of(view.host, step)
    card = view.cards.get(address) if address else None
    drained = card is not None and any(vf.drained for vf in view.on(card))
    closed = drained or bool(card and (card.closed or card.state is Readiness.UNREADABLE))
    return (
        takes_nothing(step)
        or (step.action is Action.FENCE and closed)
        or step.action is Action.LABEL
    )


def when_in_doubt(state: HostState, plan: Plan) -> Plan:
    """Safety rule 7. It applies to every plan."""
    if state.doubt is None:
        return plan

    def rests_on_the_mapping(step: Step) -> bool:
        harmless = state.doubt is Doubt.RESTART and needs_no_mapping(state.view, step)
        return not (step.host_only or harmless)

    return _move(plan, rests_on_the_mapping, state.doubt.value)


def observe_only(state: HostState, plan: Plan) -> Plan:
    return _move(plan, lambda step: True, "mode is observe")


def only_cards(cards: Collection[PciAddress]) -> Policy:
    def policy(state: HostState, plan: Plan) -> Plan:
        why = "it is for another card"
        return hold(state.view, plan, lambda step: card_of(state.host, step) not in cards, why)

    return policy


def backoff_key(host: Host, step: Step) -> BackoffKey:
    """What a server needs does not wait behind its card's other steps, nor they behind labels."""
    if step.gives_back:
        return None, False
    return card_of(host, step), step.skips_waits or (
        step.action is Action.RESTORE and not step.needs_settle
    )


def resting(keys: Collection[BackoffKey]) -> Policy:
    """For cards on which a step has failed, or has not held. Fences go on."""

    def policy(state: HostState, plan: Plan) -> Plan:
        def rests(step: Step) -> bool:
            harmless = step.action is Action.FENCE or takes_nothing(step)
            return not harmless and backoff_key(state.host, step) in keys

        return hold(state.view, plan, rests, "its card rests after a failure")

    return policy
