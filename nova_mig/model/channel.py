"""What an agent says of a card in Placement, and what an admin asks of it there."""

import enum
import functools
from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.labels import OUR_PREFIX
from nova_mig.model.layout import Layout, Profile

HEARTBEAT = f"{OUR_PREFIX}REPORT"  # The class that each of these providers has, and no other.
BEAT_SECONDS = 240
SILENT_SECONDS = 900
ONCE_SECONDS = 600  # After that, a wish that nobody waits for is too old to be carried out.
# The reason of a drain or of a disabled service begins so if reopen may end that.
VACATED, VACATED_CARD = "nova-mig vacate", "nova-mig vacate --gpu"
HOLD_FLAVOR = "nova-mig-hold-"


@dataclass(frozen=True)
class CardProvider:
    """A provider of our own for one card, outside Nova's tree, as Placement has it."""

    uuid: str
    host: str
    card: PciAddress
    generation: int
    numbers: dict[str, int]  # Its inventories. The agent and the admin both write those.
    traits: tuple[str, ...]  # Only the agent writes these.

    @property
    def heard_at(self) -> float:
        return self.numbers.get(HEARTBEAT, 0) * 60

    def is_silent(self, now: float) -> bool:
        """A time in the future would pass for a heartbeat for that long."""
        return abs(now - self.heard_at) > SILENT_SECONDS


class Mark(enum.Enum):
    ACCEPTS = "the host takes layouts for it"
    DECLARED = "it has a declared layout"
    LAYOUT_PENDING = "it has not reached that"
    DRAINED = "it is drained"
    RESLICING = "it is being re-sliced"
    VFIO = "it has no mdevs"
    SHARED = "several vGPUs share it, or its slices"
    KEEP_FREE = "the host has keep_free"
    KEEP_FREE_UNMET = "the host's cards can never meet that"
    MIGRATES_LIVE = "the host's software allows live migration"
    ERRORS = "the host has errors"
    UNCHECKED = "the agent could not see all of it"
    ACCEPTS_DRAINS = "the host drains it when vacate asks"
    KEEPS_HOLDS = "its agent keeps held slices, and with mdevs keeps them for their project"


@dataclass(frozen=True, order=True)
class Offered:
    """What nova.conf maps on the card."""

    type: str
    resource_class: str
    vfs: int
    profile_id: int | None  # None when time-sliced.


@dataclass(frozen=True)
class Holder:
    """Something that holds the slice at this start, or may hold it."""

    start: int
    function: int | None  # Its VF's number on the card's bus. None if it is no server of Nova's.
    type: str = ""

    def vf(self, card: PciAddress) -> PciAddress | None:
        if self.function is None:
            return None
        return PciAddress(f"{card.rpartition(':')[0]}:{self.function >> 3:02x}.{self.function & 7}")


@dataclass(frozen=True)
class CardReport:
    model: str
    driver: tuple[int, ...]  # Its version. Empty if it is not known.
    profiles: tuple[Profile, ...]
    slices: Layout
    holders: frozenset[Holder]
    offers: frozenset[Offered]
    real: frozenset[tuple[str, int]]  # Capacity by class.
    marks: frozenset[Mark]
    unmet: frozenset[str] = frozenset()  # The codes of the preconditions that it does not meet.

    def __hash__(self) -> int:
        """Many caches have a report for their key. These tell most apart, and know their own."""
        return hash((self.slices, self.holders, self.marks))

    @property
    def is_sound(self) -> bool:
        """A server that is moved to a host with errors can end in ERROR, with no way back."""
        return self.marks.isdisjoint((Mark.DRAINED, Mark.UNCHECKED, Mark.ERRORS))

    @functools.cached_property
    def busy(self) -> Layout:
        starts = {holder.start for holder in self.holders}
        return frozenset(place for place in self.slices if place.start in starts)

    @functools.cached_property
    def in_use(self) -> Layout:
        """One of those for each server. A stopped one may have any of its profile."""
        starts, placed = set(), set()
        for holder in sorted(self.holders, key=lambda holder: (holder.start, holder.function or 0)):
            if holder.function is None or Mark.SHARED in self.marks:
                starts.add(holder.start)
            elif holder.function not in placed and holder.start not in starts:
                starts.add(holder.start)
                placed.add(holder.function)
        return frozenset(place for place in self.slices if place.start in starts)


@dataclass(frozen=True)
class Wish:
    id: int
    card: int  # The fingerprint of the card for which it was made.
    until: float
    slices: tuple[tuple[int, int], ...]  # The start and the profile's ID of each that is wanted.
    # With a purpose, it waits for servers to leave, and then keeps its slices until it ends.
    # With 0, the agent makes what fits now, and removes it.
    purpose: int = 0
    # The rest is for the admin's next run. Agents pass over it.
    moving: int = 0  # The fingerprint of the server that was last asked to leave.
    former: tuple[tuple[int, int], ...] = ()  # The slices to go back to.
    words: int = 0  # The fingerprint of the command that is at work on it.


def hold_name(key: int) -> str:
    return f"{key:06x}"


def hold_flavor(key: int) -> str:
    return f"{HOLD_FLAVOR}{hold_name(key)}"


@dataclass(frozen=True)
class SliceHold:
    """Some slices of one card that nobody is to re-slice, or to count as free."""

    id: int  # The same on each card of one request.
    until: float
    slices: tuple[tuple[int, int], ...]  # As in a wish.
    owner: str
    reason: str = ""
    purpose: int = 0  # As in a wish.
    request: int = 0  # The fingerprint of the owner's very command. A rerun of that renews it.
    project: str = ""
    key: int = 0  # For a project: a bit for each of the traits that its providers get.

    @property
    def name(self) -> str:
        return hold_name(self.id)

    @property
    def flavor(self) -> str | None:
        """The ID and the name of the one with which its project builds."""
        return hold_flavor(self.id) if self.project else None


class Answer(enum.Enum):
    """The agent's. The order is a stored format."""

    WORKING = "it is being re-sliced"
    WAITING = "servers are in the way"
    DONE = "it has those slices"
    UNSEEN = "its agent cannot see enough, or does not trust nova.conf"
    NOT_ACCEPTED = "its host does not set accept_layouts, or only observes"
    DECLARED = "it has a declared layout"
    DRAINED = "it is drained"
    FIXED = "it has no mdevs, no MIG mode, or slices that vGPUs share"
    UNOFFERED = "nova.conf cannot offer those slices"
    REFUSED = "its driver has refused a layout"
    OTHER_CARD = "the wish is for another card"
    EXPIRED = "the wish has expired"
    MALFORMED = "the wish is malformed"
    NEWER = "the wish is from a newer nova-mig"
    # Only an earlier release's agent answers so.
    LABELLED = "its providers have labels that were set by hand, and its agent needs an upgrade"
    CLOSED = "it is sick, or no server can start on it"

    @property
    def is_refusal(self) -> bool:
        return self not in (Answer.WORKING, Answer.WAITING, Answer.DONE, Answer.UNSEEN)


@dataclass(frozen=True)
class DrainWish:
    """The agent takes it once, and removes it. The drain then lasts as any other does."""

    id: int
    until: float
    ends: bool  # It asks for the end of a drain that such a wish began.
    reason: str = ""


@dataclass(frozen=True)
class Drained:
    """What an agent says of a card's drain."""

    since: float  # When it first reported that.
    reason: str


class DrainAnswer(enum.Enum):
    """The agent's. The order is a stored format."""

    WORKING = "its agent is still at it"
    DONE = "that is done"
    UNSEEN = "its agent cannot see enough, or does not trust nova.conf"
    NOT_ACCEPTED = "its host does not set accept_drains, or only observes"
    UNDRAINABLE = "it has no vGPUs that nova-mig can take off offer"
    OFF = "it lacks MIG mode or VFs, which an agent never turns on"
    REFUSED = "it cannot take its former layout"
    OTHERS = "someone else has drained it"

    @property
    def is_refusal(self) -> bool:
        return self not in (DrainAnswer.WORKING, DrainAnswer.DONE, DrainAnswer.UNSEEN)
