"""A plan that someone has reviewed. Its fields are a stored format."""

from dataclasses import dataclass

from nova_mig.model.step import StepRecord


@dataclass(frozen=True)
class SavedPlan:
    host: str
    made_at: str  # ISO 8601, in UTC.
    force: bool
    layouts: bool
    steps: tuple[StepRecord, ...]
