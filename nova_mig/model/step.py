"""What a plan is made of."""

import enum
from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Mdev
from nova_mig.model.labels import NO_LABELS, Labels
from nova_mig.model.layout import Place
from nova_mig.model.placement import Provider, Retired


class Action(enum.Enum):
    RESTORE = "restore"
    FENCE = "fence"
    UNDEFINE = "undefine"
    REMOVE = "remove"
    PIN = "pin"
    DEFINE = "define"
    ANNOUNCE = "announce"
    LIFT = "lift"
    RETIRE = "retire"
    DELETE = "delete"
    LABEL = "label"
    DESTROY = "destroy"
    CREATE = "create"


@dataclass(frozen=True)
class SliceOn:
    card: PciAddress
    place: Place


@dataclass(frozen=True)
class Step:
    action: Action
    # The mdev as it is, or for a restore, pin or define as it will be; else the provider.
    target: Mdev | Provider | Retired | SliceOn
    reason: str
    settle: bool = False  # A VF loses something, so claims in flight must land first.
    lost_traits: tuple[str, ...] = ()
    lost_aggregates: tuple[str, ...] = ()
    added: Labels = NO_LABELS
    dropped: Labels = NO_LABELS
    urgent: bool = False  # A server's VF lacks a slice, which fails every build meanwhile.
    local: bool = False  # It rests on this host alone, and can do without Placement.
    most: int = 1  # For a lift, the largest total that is true.

    @property
    def waits_for_builds(self) -> bool:
        """A new slice does too, so that its pin can follow at once."""
        idle_mdev = isinstance(self.target, Mdev) and self.action is not Action.RESTORE
        return (idle_mdev or self.action is Action.CREATE) and not (self.urgent or self.local)

    @property
    def waits_for_nova(self) -> bool:
        """nova-compute lists the mdevs as it starts. Only a server's own cannot wait."""
        mdev = isinstance(self.target, Mdev) and not self.target.vfio
        changes = (mdev and self.action is not Action.RESTORE) or self.action is Action.CREATE
        return changes and not self.urgent

    @property
    def key(self) -> str:
        target = self.target
        return f"{target.place} on {target.card}" if isinstance(target, SliceOn) else target.uuid

    @property
    def subject(self) -> str:
        return self.vf or self.key

    @property
    def vf(self) -> PciAddress | None:
        """For a slice, its card."""
        return self.target.card if isinstance(self.target, SliceOn) else self.target.vf

    def __str__(self) -> str:
        target, what = self.target, "provider of"
        if isinstance(target, Mdev):
            what = f"{target.type} {'vGPU' if target.vfio else 'mdev'} on"
        elif isinstance(target, SliceOn):
            what = f"{target.place.profile} slice at {target.place.start} on"
        return f"{self.action.value} the {what} {self.subject}: {self.reason}"
