"""What a check gets to look at."""

from dataclasses import dataclass
from functools import cached_property

from nova_mig.model.address import PciAddress
from nova_mig.model.goals import Goals
from nova_mig.model.step import Action, Step
from nova_mig.rules.host.join.host_state import HostState


@dataclass(frozen=True)
class PlannedHost(HostState):
    goals: Goals
    steps: tuple[Step, ...]  # The plan's, with those that are held back.

    @cached_property
    def _planned(self) -> set[tuple[Action, PciAddress | None]]:
        return {(step.action, step.vf) for step in self.steps}

    def plans(self, action: Action, vf: PciAddress | None) -> bool:
        return (action, vf) in self._planned
