"""What was changed, and by whom. Its fields are a stored format."""

from dataclasses import dataclass

from nova_mig.model.step import StepRecord

INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Entry:
    id: str  # A step is written as it begins, and again with its result.
    time: str  # ISO 8601, in UTC.
    by: str  # command, agent or boot.
    user: str
    step: StepRecord
    before: str
    result: str = INTERRUPTED
    asked_by: str = ""  # A user, an option or a wish. Empty where it was not kept.
