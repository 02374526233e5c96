"""What a check gets to look at."""

from collections.abc import Sequence
from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.step import Action, Step
from nova_mig.rules.join.allotment import Allotment
from nova_mig.rules.join.state import View
from nova_mig.rules.nova.trust import Trust


@dataclass(frozen=True)
class Case:
    trust: Trust
    view: View
    shares: Allotment
    steps: tuple[Step, ...]  # As if nothing were in doubt.

    def plans(self, action: Action, vf: PciAddress | None) -> bool:
        return any(step.action is action and step.vf == vf for step in self.steps)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
