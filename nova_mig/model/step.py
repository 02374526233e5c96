"""What a plan is made of."""

import enum
from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Vgpu
from nova_mig.model.labels import NO_LABELS, Labels
from nova_mig.model.layout import SlicePosition
from nova_mig.model.placement import Provider, Retired

WHOLE_TOTAL = 1 << 16  # A lift to this leaves nothing reserved, whatever total Nova has counted.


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
    ENABLE_MIG = "enable-mig"
    ENABLE_VFS = "enable-vfs"


_DEEDS_ON_CARDS = {Action.ENABLE_MIG: "turn on MIG mode", Action.ENABLE_VFS: "turn on the VFs"}


@dataclass(frozen=True)
class SliceOn:
    card: PciAddress
    place: SlicePosition


@dataclass(frozen=True)
class WholeCard:
    card: PciAddress


@dataclass(frozen=True)
class StepRecord:
    """A step as reports, saved plans and the history have it. Its fields are stored formats."""

    action: str
    subject: str
    reason: str
    mdev: str | None
    type: str | None
    provider: str | None
    slice: dict[str, str | int] | None
    lost_traits: tuple[str, ...]
    lost_aggregates: tuple[str, ...]


@dataclass(frozen=True)
class Step:
    action: Action
    # The mdev as it is, or for a restore, pin or define as it will be; else the provider.
    target: Vgpu | Provider | Retired | SliceOn | WholeCard
    reason: str
    needs_settle: bool = False  # A VF loses something, so claims in flight must land first.
    lost_traits: tuple[str, ...] = ()
    lost_aggregates: tuple[str, ...] = ()
    added: Labels = NO_LABELS
    dropped: Labels = NO_LABELS
    skips_waits: bool = False  # A server's VF lacks a slice, which fails every build meanwhile.
    host_only: bool = False  # It rests on this host alone, and can do without Placement.
    most: int = 1  # For a lift, the largest total that is true.
    spares_use: bool = False  # The fence reserves only what is free.
    rebuilds: bool = False  # The slice is one of several that a boot brings back.
    gives_back: bool = False  # The labels are the operator's, and went with a former provider.

    @property
    def waits_for_builds(self) -> bool:
        """A new slice does too, so that its pin can follow at once."""
        idle_mdev = isinstance(self.target, Vgpu) and self.action is not Action.RESTORE
        return (idle_mdev or self.action is Action.CREATE) and not (
            self.skips_waits or self.host_only
        )

    @property
    def waits_for_nova(self) -> bool:
        """nova-compute lists the mdevs as it starts. Only a server's own cannot wait."""
        mdev = isinstance(self.target, Vgpu) and not self.target.vfio
        changes = (mdev and self.action is not Action.RESTORE) or self.action is Action.CREATE
        return changes and not self.skips_waits

    @property
    def key(self) -> str:
        target = self.target
        if isinstance(target, WholeCard):
            return target.card
        return f"{target.place} on {target.card}" if isinstance(target, SliceOn) else target.uuid

    @property
    def subject(self) -> str:
        return self.vf or self.key

    @property
    def vf(self) -> PciAddress | None:
        """For a slice, its card."""
        return self.target.card if isinstance(self.target, SliceOn | WholeCard) else self.target.vf

    @property
    def deed(self) -> str:
        """What it does, in words."""
        target, what = self.target, "provider of"
        if isinstance(target, WholeCard):
            return f"{_DEEDS_ON_CARDS[self.action]} of {target.card}"
        if isinstance(target, Vgpu):
            what = f"{target.type} {'vGPU' if target.vfio else 'mdev'} on"
        elif isinstance(target, SliceOn):
            what = f"{target.place.profile} slice at {target.place.start} on"
        return f"{self.action.value} the {what} {self.subject}"

    @property
    def record(self) -> StepRecord:
        target = self.target
        return StepRecord(
            action=self.action.value,
            subject=self.subject,
            reason=self.reason,
            mdev=target.mdev_uuid if isinstance(target, Vgpu) else None,
            type=target.type if isinstance(target, Vgpu) else None,
            provider=target.uuid if isinstance(target, Provider | Retired) else None,
            slice=target.place.fields if isinstance(target, SliceOn) else None,
            lost_traits=self.lost_traits,
            lost_aggregates=self.lost_aggregates,
        )

    def __str__(self) -> str:
        return f"{self.deed}: {self.reason}"
