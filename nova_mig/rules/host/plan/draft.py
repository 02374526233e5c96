"""Puts the planners' steps in their order. Policies and the safety check come after this."""

from dataclasses import replace

from nova_mig.model.goals import Goals
from nova_mig.model.plan import Plan
from nova_mig.model.step import Action, Step
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.layouts import declarations, turn_on
from nova_mig.rules.host.plan import boot, overdue, policies, repair, reslice
from nova_mig.rules.nova.trust import Doubt

_FIRST = (Action.RESTORE, Action.FENCE)


def plan(state: HostState, goals: Goals) -> Plan:
    if state.doubt or state.is_blind:
        draft = policies.when_in_doubt(state, _without_trust(state))
    else:
        draft = reslice.amend(state, Plan(tuple(repair.plan(state.view, state.allotted))))
    cards = [state.view.cards[key] for key in sorted(goals.turn_on) if key in state.view.cards]
    cards += declarations.cards_to_turn_on(state, goals.layouts)
    more = [step for card in cards for step in turn_on.steps(state, card, "its layout needs that")]
    draft = replace(draft, steps=(*draft.steps, *more))
    if goals.boot:
        return boot.plan(state, draft, goals.boot)
    return insert_early(draft, list(overdue.fences(state, goals.overdue.unreadable)))


def insert_early(draft: Plan, more: list[Step]) -> Plan:
    """After the first restores and fences, and before anything that may have to wait."""
    steps, cut = draft.steps, 0
    while cut < len(steps) and steps[cut].action in _FIRST and not steps[cut].needs_settle:
        cut += 1
    return replace(draft, steps=(*steps[:cut], *more, *steps[cut:]))


def _without_trust(state: HostState) -> Plan:
    """The repair that the files call for, with what needs neither nova.conf nor Placement."""
    view, host = state.view, state.host
    repairs = state.is_mapped and not state.is_blind
    typing = host.domains is not None and bool(view.vfio_cards)
    steps = repair.plan(view, state.allotted) if repairs or typing else []
    fills = list(vfio.fills(view, steps)) if typing else []
    filled = {step.key for step in fills}
    rest = [s for s in steps if not (vfio.is_fill(s) and s.key in filled)] if repairs else []
    if state.doubt is Doubt.RETURNED and host.nova.started_at is None:
        # Only a start of nova-compute clears this doubt, and a missing mdev can prevent that.
        rest = [replace(s, host_only=True) if _is_plain_restore(s) else s for s in rest]
    fences = vfio.fences_without_intents(view) if typing and host.intents is None else ()
    return Plan((*fences, *fills, *rest, *reslice.on_new_cards(state)))


def _is_plain_restore(step: Step) -> bool:
    return step.action is Action.RESTORE and not step.needs_settle and not vfio.is_fill(step)
