"""A provider with the VFs that it stands for, on every kind of card."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nova_mig.model.placement import Provider
from nova_mig.model.step import Action, Step
from nova_mig.rules.host.join.cards import Card

if TYPE_CHECKING:
    from nova_mig.rules.host.join.state import VfState


@dataclass(frozen=True)
class Offer:
    """With mdevs it has one VF, or a T4 itself. Under VFIO it has all VFs of the card."""

    provider: Provider
    card: Card
    vfs: tuple[VfState, ...]
    busy: bool
    left_over: bool = False  # From when its card had mdevs. Nova no longer reports it.
    spares_use: bool = False  # A fence may reserve only what is free, or servers cannot migrate.

    @property
    def excluded(self) -> bool:
        return any(vf.excluded for vf in self.vfs)

    @property
    def is_by_card(self) -> bool:
        """It is the PCI tracker's. Nova leaves a fence on it, which can so hold beside servers."""
        return not (self.card.has_mdevs or self.left_over)

    @property
    def may_fence(self) -> bool:
        """Safety rules 1 and 5."""
        beside_servers = self.spares_use and self.provider.allocated and self.is_shut
        return not self.excluded and (self.is_by_card or not self.busy or beside_servers)

    @property
    def is_shut(self) -> bool:
        """No new server may have its card."""
        return bool(self.card.closed) or any(vf.drained for vf in self.vfs)

    @property
    def spared(self) -> int:
        """The capacity that a fence leaves."""
        return self.provider.used if self.spares_use else 0

    @property
    def is_open(self) -> bool:
        return self.provider.capacity > self.spared

    @property
    def is_fenced(self) -> bool:
        """Where our fence spares the use, servers that have left since make any part of it ours."""
        partly = self.spares_use and self.provider.capacity < self.provider.total
        return self.provider.fenced or partly

    def fence(self, reason: str) -> Step:
        return Step(Action.FENCE, self.provider, reason, spares_use=self.spares_use)
