"""What a run wants beyond the repair, and what it knows beyond one observation."""

from dataclasses import dataclass, field

from nova_mig.model.address import PciAddress
from nova_mig.model.labels import Labels
from nova_mig.model.layout import Declared, SlicePosition
from nova_mig.model.step import Step


@dataclass(frozen=True)
class LayoutGoals:
    declared: tuple[Declared, ...] = ()
    keep_free: tuple[tuple[str, int], ...] = ()
    young: frozenset[tuple[PciAddress, SlicePosition]] = (
        frozenset()
    )  # Elastic slicing leaves these.
    refused: dict[PciAddress, str] = field(default_factory=dict)  # Such a card is left alone.
    from_scratch: bool = False  # Also for cards that lack MIG mode or VFs, and on a new host.
    accepts_wishes: bool = False
    accepts_drains: bool = False


@dataclass(frozen=True)
class LabelGoals:
    by_type: dict[str, Labels]  # The operator's.
    own: bool  # Whether ours are wanted too.


@dataclass(frozen=True)
class Overdue:
    """What has lasted too long, which only the agent can tell."""

    unreadable: frozenset[PciAddress] = frozenset()  # Cards.
    unpublished: frozenset[PciAddress] = frozenset()  # VFs.
    unpublished_seconds: float = 0


@dataclass(frozen=True)
class BootGoals:
    restore_hardware: bool | None = False  # With None, only on the cards that servers need.
    failed: tuple[Step, ...] = ()  # In this boot. They are not tried again.


@dataclass(frozen=True)
class Goals:
    force: bool = False  # Decommission a host whose nova.conf enables no type.
    layouts: LayoutGoals = field(default_factory=LayoutGoals)
    turn_on: frozenset[PciAddress] = frozenset()  # Cards that are to get MIG mode and VFs.
    labels: LabelGoals | None = None
    overdue: Overdue = Overdue()
    boot: BootGoals | None = None
    approved_vfs: frozenset[str] = frozenset()  # Those that a saved plan gives a slice.


NO_GOALS = Goals()
