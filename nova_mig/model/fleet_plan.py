"""What an admin's command does to a cloud. The names of fields and actions are stored formats."""

import enum
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import SliceHold
from nova_mig.model.cloud import Flavor
from nova_mig.model.history import INTERRUPTED
from nova_mig.model.layout import SlicePosition

UNFINISHED = "unfinished"  # The result of a step whose server may still be on its way.


class _Step(msgspec.Struct, frozen=True, tag_field="action"):
    @property
    def action(self) -> str:
        return str(self.__struct_config__.tag)


class _OnCard(_Step, frozen=True):
    host: str
    card: PciAddress

    @property
    def subject(self) -> str:
        return f"{self.host} {self.card}"


class SetWish(_OnCard, frozen=True, tag="wish"):
    """Asks an agent for slices. It expects the wish that the plan has seen there, or none."""

    slices: tuple[SlicePosition, ...]
    seconds: float
    # once: the agent makes what fits, and removes it. working: it stays while the command runs.
    # hold: only in a record, for one that was its own hold.
    kind: Literal["once", "working", "hold"]


class Hold(_OnCard, frozen=True, tag="hold"):
    """Holds those slices. One that the same request has made before is renewed."""

    slices: tuple[SlicePosition, ...]
    seconds: float
    is_early: bool = False  # It is there before the slices, so that no other project gets them.


class EndHold(_OnCard, frozen=True, tag="end-hold"):
    id: int


class MakeFlavor(_Step, frozen=True, tag="make-flavor"):
    """The private one of this plan's hold, as a copy of the subject."""

    subject: str
    seconds: float


class DeleteFlavor(_Step, frozen=True, tag="delete-flavor"):
    subject: str
    is_in_force: bool = False  # Its hold is, and stays so unless the flavor goes.


class Release(_OnCard, frozen=True, tag="release"):
    """Ends our wish."""

    goes_back: bool = False  # A card that was changed for nothing gets its former idle slices.


class AwaitOffer(_Step, frozen=True, tag="await"):
    """Writes nothing. It ends when the scheduler could give out so many slices there."""

    host: str
    card: PciAddress | None  # None for a destination, where Nova picks among all cards.
    classes: tuple[str, ...]
    number: int
    query: tuple[tuple[str, str], ...] = ()  # Placement must have a candidate for this there.
    key: int = 0  # The providers must have the traits of that hold.

    @property
    def subject(self) -> str:
        return f"{self.host} {self.card}" if self.card else self.host


class Migrate(_OnCard, frozen=True, tag="migrate"):
    """Begins a move away from the card, and follows it until Nova has done its part."""

    server: str
    project: str
    zone: str
    status: str  # It ends so too.
    live: bool
    vf: PciAddress | None  # Not known on a card without mdevs.
    resource_class: str
    to: str
    to_card: PciAddress
    # The slice that is there for it, unless vGPUs share. Nova may pick another of its class.
    place: SlicePosition | None
    warning: str = ""
    further: tuple[str, ...] = ()  # The class of each other slice that it has.

    @property
    def classes(self) -> tuple[str, ...]:
        return self.resource_class, *self.further

    @property
    def restarts(self) -> bool:
        return self.status == "ACTIVE" and not self.live

    @property
    def subject(self) -> str:
        return self.server


class Confirm(_Step, frozen=True, tag="confirm"):
    """Ends a move. Until then a cold one holds both slices."""

    server: str
    migration: str | None = None  # That of an earlier run. Or else the one that this plan begins.

    @property
    def subject(self) -> str:
        return self.server


class _OnHost(_Step, frozen=True):
    host: str

    @property
    def subject(self) -> str:
        return self.host


class Disable(_OnHost, frozen=True, tag="disable"):
    """Disables nova-compute, unless someone else has."""

    reason: str


class Enable(_OnHost, frozen=True, tag="enable"):
    """Enables nova-compute, if its reason is still that of a Disable."""


class AskDrain(_OnCard, frozen=True, tag="drain"):
    """Asks an agent to drain the card. An AwaitHost hears the answer."""

    reason: str


class AskUndrain(_OnCard, frozen=True, tag="undrain"):
    """Asks an agent to end such a drain."""


class AwaitHost(_Step, frozen=True, tag="await-host"):
    """Writes nothing. It ends when the agent has done what it was asked, and the state is so."""

    host: str
    card: PciAddress | None
    state: Literal["drained", "empty", "clean"]

    @property
    def subject(self) -> str:
        return f"{self.host} {self.card}" if self.card else self.host


class DeleteProvider(_Step, frozen=True, tag="delete-provider"):
    subject: str
    uuid: str
    is_report: bool


class DeleteClass(_Step, frozen=True, tag="delete-class"):
    subject: str


class SetLimit(_Step, frozen=True, tag="set-limit"):
    project: str | None  # None for a registered limit.
    resource_class: str
    before: int | None
    after: int

    @property
    def subject(self) -> str:
        return f"{self.resource_class} of {self.project or 'every project'}"


FleetStep = (
    SetWish
    | Hold
    | EndHold
    | MakeFlavor
    | DeleteFlavor
    | Release
    | AwaitOffer
    | Migrate
    | Confirm
    | Disable
    | Enable
    | AskDrain
    | AskUndrain
    | AwaitHost
    | DeleteProvider
    | DeleteClass
    | SetLimit
)


@dataclass(frozen=True)
class Emptying:
    host: str
    card: PciAddress | None  # None for all of them.
    left: int = 0  # So many slices stay, with the admin's consent.
    leaves_guests: bool = False  # So may one that is no server of Nova's.

    def __str__(self) -> str:
        return f"{self.host} {self.card}" if self.card else self.host


@dataclass(frozen=True)
class Holding:
    owner: str
    request: int  # As a hold has it. With 0, the owner's plain holds for the purpose are to end.
    project: str = ""
    key: int = 0
    id: int = 0  # That of the hold which is made, or renewed.
    is_new: bool = True


@dataclass(frozen=True)
class Request:
    """What the admin has asked for, and so what a plan is judged by."""

    words: str  # The command, with the arguments that a saved plan is bound to.
    reason: str = ""
    hosts: tuple[str, ...] | None = None  # The scope. None is the whole cloud.
    purpose: int = 0  # That of its wishes. It stands for the admin and for what is wanted.
    flavor: Flavor | None = None  # The one that is to boot.
    staying: tuple[str, ...] = ()  # Servers that do not move, or cards that stay drained.
    most_moves: int = 0
    may_shrink: bool = False
    emptying: Emptying | None = None
    moves_at_once: int = 1
    holding: Holding | None = None
    preferred: tuple[str, ...] = ()  # Hosts to which servers go if they can.
    takes_any_driver: bool = False  # For a cold move.

    @property
    def hold_id(self) -> int:
        return self.holding.id if self.holding else 0

    def owns(self, hold: SliceHold) -> bool:
        """Whether it is this request's to renew, or to end."""
        if self.holding is None or hold.purpose != self.purpose:
            return False
        return hold.id == self.holding.id if self.holding.request else not hold.project

    def covers(self, host: str) -> bool:
        return self.hosts is None or host in self.hosts


@dataclass(frozen=True)
class FleetPlan:
    request: Request
    steps: tuple[FleetStep, ...]

    @property
    def moves(self) -> tuple[Migrate, ...]:
        return tuple(step for step in self.steps if isinstance(step, Migrate))


@dataclass(frozen=True)
class SavedFleetPlan:
    cloud: str  # Placement's endpoint.
    made_at: str  # ISO 8601, in UTC.
    words: str
    steps: tuple[FleetStep, ...]


class Progress(enum.Enum):
    DUE = enum.auto()  # It has not begun, and can now.
    PENDING = enum.auto()  # It is under way, or waits for something else.
    DONE = enum.auto()


class State(enum.Enum):
    PLANNED = "planned"  # In a dry run, or after a step that it needs has failed.
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True)
class Result:
    step: FleetStep
    state: State = State.PLANNED
    error: Exception | None = None  # Also why it was skipped.


@dataclass
class FleetOutcome:
    results: list[Result] = field(default_factory=list)
    is_cut_short: bool = False

    @property
    def failures(self) -> list[Exception]:
        return [r.error for r in self.results if r.error and r.state is State.FAILED]

    @property
    def done(self) -> list[FleetStep]:
        return [result.step for result in self.results if result.state is State.DONE]


@dataclass(frozen=True)
class FleetEntry:
    id: str  # A step is written as it begins, and again with its result.
    time: str  # ISO 8601, in UTC, by the cloud's clock.
    cloud: str
    user: str
    command: str
    reason: str
    step: FleetStep
    wish: int | None  # The ID by which a host's history names it.
    result: str = INTERRUPTED
