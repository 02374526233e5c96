"""The steps to take, and those that are wanted but held back."""

from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.step import Step


@dataclass(frozen=True)
class Held:
    step: Step
    why: str


@dataclass(frozen=True)
class Violation:
    """A safety rule that a plan would break."""

    rule: int
    card: PciAddress | None
    what: str

    def __str__(self) -> str:
        return f"{self.what} (safety rule {self.rule})"


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...] = ()
    held: tuple[Held, ...] = ()
    violations: tuple[Violation, ...] = ()  # Why the steps of some cards are held.
    interim: bool = False  # A phase of a boot. What it leaves is no outcome yet: more follows.

    @property
    def wanted(self) -> tuple[Step, ...]:
        return (*self.steps, *(item.step for item in self.held))
