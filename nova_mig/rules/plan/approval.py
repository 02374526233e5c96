"""Whether the steps that a host needs now are among those of a saved plan."""

from collections.abc import Iterable

from nova_mig.model.plan import Plan
from nova_mig.model.saved_plan import SavedPlan
from nova_mig.model.step import Action, Step, StepRecord
from nova_mig.rules.join.host_state import HostState
from nova_mig.rules.plan import policies
from nova_mig.rules.plan.policies import Policy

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


def lacking(saved: SavedPlan, steps: Iterable[Step]) -> list[Step]:
    return [s for s in steps if not any(_covers(approved, s.record) for approved in saved.steps)]


def policy(saved: SavedPlan) -> Policy:
    """All or nothing, since the steps that were approved may count on one that was not."""

    def only_if_approved(state: HostState, plan: Plan) -> Plan:
        refused = bool(lacking(saved, plan.steps))
        return policies.hold(state.view, plan, lambda step: refused, WHY)

    return only_if_approved


def refused(saved: SavedPlan, plan: Plan) -> list[Step]:
    """The steps for which that policy has held a plan back."""
    return lacking(saved, (item.step for item in plan.held if item.why == WHY))
