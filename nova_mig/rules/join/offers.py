"""A provider with the VFs that it stands for, on every kind of card."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nova_mig.model.placement import Provider
from nova_mig.rules.join.cards import Card

if TYPE_CHECKING:
    from nova_mig.rules.join.state import VfState


@dataclass(frozen=True)
class Offer:
    """With mdevs it has one VF, or a T4 itself. Under VFIO it has all VFs of the card."""

    provider: Provider
    card: Card
    vfs: tuple[VfState, ...]
    busy: bool
    left_over: bool = False  # From when its card had mdevs. Nova no longer reports it.

    @property
    def excluded(self) -> bool:
        return any(vf.excluded for vf in self.vfs)

    @property
    def may_fence(self) -> bool:
        """Safety rules 1 and 5. Placement refuses to migrate a server off a fenced provider."""
        return not (self.busy or self.excluded)
