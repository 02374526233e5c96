"""A fleet's plan as a file."""

from datetime import datetime, timezone
from pathlib import Path

from nova_mig.errors import BadInput
from nova_mig.model.fleet_plan import FleetPlan, SavedFleetPlan
from nova_mig.systems.storage import stored

_AGAIN = "Make one with --out."
FORMAT = stored.Format(
    "saved fleet plan", "plan", SavedFleetPlan, 1, _AGAIN, "nova-mig-fleet-plan", max_mib=16
)


def save(path: str, plan: FleetPlan, cloud: str, now: float) -> None:
    made_at = datetime.fromtimestamp(now, timezone.utc).isoformat(timespec="seconds")
    text = FORMAT.dump(SavedFleetPlan(cloud, made_at, plan.request.words, plan.steps))
    try:
        Path(path).write_text(f"{text}\n")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. Name a file that can be written.") from None


def require_fit(path: str, saved: SavedFleetPlan, cloud: str, words: str) -> None:
    if saved.cloud != cloud:
        raise BadInput(
            f"{path}: it is for the cloud at {saved.cloud[:200]}, and this is {cloud}. Check "
            "--os-cloud."
        )
    if saved.words != words:
        raise BadInput(f"{path}: it was made for {saved.words[:400]}. Give the same arguments.")
