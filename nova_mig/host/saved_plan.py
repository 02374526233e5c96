"""A plan as a file."""

from datetime import datetime, timezone

from nova_mig.errors import BadInput
from nova_mig.model.saved_plan import SavedPlan
from nova_mig.model.step import Action
from nova_mig.rules.host.assessment import Assessment
from nova_mig.systems.storage import stored

_AGAIN = "Make one with nova-mig plan --out."
FORMAT = stored.Format("saved plan", "plan", SavedPlan, 1, _AGAIN, "nova-mig-plan", max_mib=16)


def save(path: str, result: Assessment, *, layouts: bool) -> None:
    seen = datetime.fromtimestamp(result.host.observed_at, timezone.utc)
    steps = tuple(step.record for step in result.steps)
    plan = SavedPlan(
        result.host.name, seen.isoformat(timespec="seconds"), result.goals.force, layouts, steps
    )
    FORMAT.write(path, plan)


def load(path: str) -> SavedPlan:
    plan, known = FORMAT.read(path), {action.value for action in Action}
    for step in plan.steps:
        if step.action not in known:
            raise BadInput(f"{path}: damaged (no step is called {step.action[:40]!r}). {_AGAIN}")
    return plan
