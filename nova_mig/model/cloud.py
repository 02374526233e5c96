"""What the APIs of a cloud show."""

from dataclasses import dataclass, field

from nova_mig.model.channel import CardProvider
from nova_mig.model.host import Unchecked
from nova_mig.model.pci import Alias
from nova_mig.model.placement import Inventory, Provider, Retired


@dataclass(frozen=True)
class Node:
    """A root provider and its tree."""

    uuid: str
    name: str
    inventories: tuple[Inventory, ...]  # The root's own.
    traits: tuple[str, ...]
    vfs: tuple[Provider, ...]  # Their consumers are read only where the sums disagree.
    other_classes: frozenset[str] = frozenset()  # Of children that are no VFs.
    other_traits: frozenset[str] = frozenset()
    pci: tuple[Provider, ...] = ()  # Those among them that stand for a PCI card.
    misnamed: tuple[Provider, ...] = ()  # And those that are named after another host name.
    children: tuple[str, ...] = ()  # The UUIDs of all, in an order in which they can be deleted.
    aliased: frozenset[str] = frozenset()  # The classes that the admin's aliases ask for.
    card_providers: tuple[CardProvider, ...] = ()  # Its agent's reports.


@dataclass(frozen=True)
class Hypervisor:
    uuid: str  # Also that of its root provider.
    name: str
    service_host: str
    up: bool
    enabled: bool
    zone: str = ""
    service_id: str = ""
    disabled_reason: str = ""

    @property
    def is_shut(self) -> bool:
        """Nova disables a service whose libvirt is away, and enables it again by itself."""
        return not (self.enabled or self.disabled_reason.startswith("AUTO: "))


@dataclass(frozen=True)
class Aggregate:
    uuid: str
    name: str
    hosts: tuple[str, ...]  # As their services are named.
    metadata: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Flavor:
    id: str
    name: str
    vcpus: int
    ram: int
    disk_gb: int  # Root, ephemeral and swap.
    specs: tuple[tuple[str, str], ...]
    is_public: bool = True


@dataclass(frozen=True)
class Server:
    uuid: str
    project: str
    node: str | None
    flavor: Flavor
    settled: bool  # Nothing is being done to it, and it should hold what its flavor asks for.
    moving: bool  # Its allocations may be anywhere.
    status: str = ""
    locked: bool = False
    group: str | None = None  # Only the read of a single server tells it.
    name: str = ""

    @property
    def title(self) -> str:
        return f"{self.uuid} ({self.name}, project {self.project})"


@dataclass(frozen=True)
class ServerGroup:
    uuid: str
    policy: str
    most_on_a_host: int  # Under anti-affinity.
    members: tuple[str, ...]


@dataclass(frozen=True)
class MovableServer:
    """One that a plan may want to move, with all that decides where it can go."""

    server: Server
    held: dict[str, dict[str, int]]  # By provider.
    group: ServerGroup | None = None
    fellows: tuple[str, ...] = ()  # The host of each other member of that.
    hosts_with_room: frozenset[str] | None = None  # The roots that would give it CPU and RAM.


@dataclass(frozen=True)
class Life:
    """A server, present or deleted, as Nova's records have it."""

    uuid: str
    project: str
    flavor: Flavor
    created: float
    ended: float | None
    has_run: bool
    found_no_host: bool
    name: str = ""
    user: str = ""
    zone: str = ""  # That of its host. Without one, that which was asked for.
    status: str = ""
    updated: float = 0
    launched: float | None = None  # It begins anew at each unshelve and each cold move.
    has_a_host: bool = False


@dataclass(frozen=True)
class ServerAction:
    name: str  # Such as create, resize or unshelve.
    request: str
    began: float
    ended: float  # When it was last worked on.
    user: str
    has_failed: bool


@dataclass(frozen=True)
class SliceRequest:
    """A build, an unshelve or a resize."""

    flavor: Flavor  # For a resize, the former one.
    time: float
    user: str
    project: str
    zone: str  # Empty for any.
    found_no_host: bool
    is_resize: bool = False


@dataclass(frozen=True)
class Migration:
    uuid: str
    server: str
    kind: str  # migration, live-migration, resize or evacuation.
    status: str
    source: str = ""  # The hypervisors' names. The second is empty until the scheduler has chosen.
    destination: str = ""
    began: float = 0
    user: str = ""
    old_flavor: int | None = None  # Their numbers in Nova's database, which no other API shows.
    new_flavor: int | None = None


@dataclass(frozen=True)
class StrayAllocation:
    """An allocation on a VF that was still without its owner on a second look."""

    consumer: str
    node: str
    provider: Provider
    server: Server | None  # None if there is no such server, and no migration under way.


@dataclass(frozen=True)
class Cloud:
    """A part is None if it was not read."""

    observed_at: float
    whole: bool  # Not narrowed, and no tree is missing.
    nodes: tuple[Node, ...] = ()
    retired: tuple[Retired, ...] = ()
    classes: frozenset[str] | None = None
    traits: frozenset[str] | None = None  # Only the custom ones.
    hypervisors: dict[str, Hypervisor] | None = None
    flavors: tuple[Flavor, ...] | None = None
    servers: tuple[Server, ...] | None = None
    strays: tuple[StrayAllocation, ...] = ()
    without_slices: tuple[Server, ...] = ()  # They hold fewer slices than their flavor asks for.
    unchecked: tuple[Unchecked, ...] = ()
    aliases: dict[str, Alias] | None = None  # By name. No API shows them, only a file.
    hostless_card_providers: tuple[CardProvider, ...] = ()
    aggregates: tuple[Aggregate, ...] | None = None
    movable: dict[str, MovableServer] = field(default_factory=dict)  # Those that were asked about.
    limits: "Limits | None" = None


@dataclass(frozen=True)
class Candidates:
    """Placement's own answer to what the scheduler would ask for a flavor."""

    roots: frozenset[str]
    complete: bool = True  # Or else further hosts may have one too.
    refusal: str = ""  # Why it does not take the request at all.


@dataclass(frozen=True)
class Limits:
    """Nova's unified limits in one region, by resource class."""

    registered: dict[str, int] = field(default_factory=dict)
    overrides: dict[tuple[str, str], tuple[str, int]] = field(default_factory=dict)
    complete: bool = True  # Keystone leaves out other projects' limits for some tokens.
    used: dict[tuple[str, str], int] = field(default_factory=dict)  # Where that was read.

    def of(self, project: str, resource_class: str) -> int | None:
        """overrides has the ID and the value for each project and class."""
        found = self.overrides.get((project, resource_class))
        return found[1] if found else self.registered.get(resource_class)


@dataclass(frozen=True)
class Share:
    project: str
    resource_class: str
    amount: float
    percent: bool
