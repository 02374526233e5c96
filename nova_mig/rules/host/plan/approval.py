"""Whether the steps that a host needs now are among those of a saved plan."""

from collections.abc import Iterable

from nova_mig.model.intents import Intents
from nova_mig.model.plan import Plan
from nova_mig.model.saved_plan import SavedPlan
from nova_mig.model.step import Action, Step, StepRecord
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.plan import policies
from nova_mig.rules.host.plan.policies import Policy

WHY = "the saved plan lacks it"
_MAKES = (Action.PIN.value, Action.RESTORE.value)
_FINISHES = (Action.DEFINE.value, Action.ANNOUNCE.value)


def _covers(saved: StepRecord, now: StepRecord) -> bool:
    """The reason may differ, and so may the UUID of a pin or of a provider that Nova made anew."""
    if (saved.subject, saved.type, saved.slice) != (now.subject, now.type, now.slice):
        return False
    if saved.action in _MAKES and now.action in _FINISHES:  # That step was cut short.
        return saved.mdev == now.mdev
    return (
        saved.action == now.action
        and (saved.mdev == now.mdev or now.action == Action.PIN.value)
        and set(now.lost_traits) <= set(saved.lost_traits)
        and set(now.lost_aggregates) <= set(saved.lost_aggregates)
    )


def vfs_with_slices(saved: SavedPlan) -> frozenset[str]:
    gaining = (Action.PIN.value, Action.LIFT.value)
    return frozenset(step.subject for step in saved.steps if step.action in gaining)


def intents(saved: SavedPlan, old: Intents, new: Intents) -> Intents:
    """Without the re-slices that the file does not show. A later plain apply would finish them."""
    shown = {step.subject for step in saved.steps if step.slice}
    for asked in new.reslices:
        if asked.card in shown:
            old = old.with_(asked.card, asked)
    return old


def lacking(saved: SavedPlan, steps: Iterable[Step]) -> list[Step]:
    """Nova can make a provider at any moment, and its labels must not wait for another plan."""
    due = (step for step in steps if not step.gives_back)
    return [s for s in due if not any(_covers(approved, s.record) for approved in saved.steps)]


def policy(saved: SavedPlan) -> Policy:
    """All or nothing, since the steps that were approved may count on one that was not."""

    fenced = {step.subject for step in saved.steps if step.action == Action.FENCE.value}

    def frees_a_server(step: Step) -> bool:
        """Safety rule 2: a claim has slipped through one of the file's own fences."""
        is_lift = step.action is Action.LIFT and policies.takes_nothing(step)
        return is_lift and step.subject in fenced

    def only_if_approved(state: HostState, plan: Plan) -> Plan:
        refused = any(not frees_a_server(step) for step in lacking(saved, plan.steps))
        return policies.hold(state.view, plan, lambda s: refused and not frees_a_server(s), WHY)

    return only_if_approved


def refused(saved: SavedPlan, plan: Plan) -> list[Step]:
    """The steps for which that policy has held a plan back."""
    return lacking(saved, (item.step for item in plan.held if item.why == WHY))
