"""A fleet's plan as a file."""

from collections.abc import Sequence
from datetime import datetime, timezone

from nova_mig.errors import BadInput, Refused
from nova_mig.model.fleet_plan import FleetPlan, FleetStep, SavedFleetPlan
from nova_mig.rules.fleet.plan import room_steps
from nova_mig.systems.storage import stored

_AGAIN = "Make one with --out."
FORMAT = stored.Format(
    "saved fleet plan", "plan", SavedFleetPlan, 1, _AGAIN, "nova-mig-fleet-plan", max_mib=16
)


def save(path: str, plan: FleetPlan, cloud: str, now: float) -> None:
    made_at = datetime.fromtimestamp(now, timezone.utc).isoformat(timespec="seconds")
    FORMAT.write(path, SavedFleetPlan(cloud, made_at, plan.request.words, plan.steps))


def exceeded(plan: FleetPlan, saved: Sequence[FleetStep]) -> Refused | None:
    for step in room_steps.beyond(plan, saved):
        why = f"the cloud now needs a step that the plan lacks: {step.action} {step.subject}."
        return Refused(f"{why} Make a new plan.")
    return None


def require_fit(path: str, saved: SavedFleetPlan, cloud: str, words: str) -> None:
    if saved.cloud != cloud:
        raise BadInput(
            f"{path}: it is for the cloud at {saved.cloud[:200]}, and this is {cloud}. Check "
            "--os-cloud."
        )
    if saved.words != words:
        raise BadInput(f"{path}: it was made for {saved.words[:400]}. Give the same arguments.")
