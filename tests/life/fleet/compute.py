"""Nova's scheduler, conductor and servers in memory. What takes time happens in tick."""

import itertools
import uuid
from collections import Counter
from dataclasses import dataclass, field

from tests.life import host as hosts
from tests.life.fleet.keystone import Keystone
from tests.life.tenants import Tenants
from tests.support import scenarios as s

FAST, VFIO_CLASS = "CUSTOM_FAST", "CUSTOM_PCI_VGPU_3G"
HELD, UNITS = "CUSTOM_NOVA_MIG_HELD", "CUSTOM_GPU_COMPUTE_UNITS"
NO_HOST = "No valid host was found. There are not enough hosts available."


@dataclass(frozen=True)
class Flavor:
    name: str
    profile: str
    resource_class: str
    is_fast: bool = False  # It requires a trait of the host.
    has_disk: bool = False  # A passed-through one, of which Placement knows nothing.
    forbidden: tuple = (HELD,)  # Of an mdev's provider.
    units: int = 0

    @property
    def specs(self):
        aliases = ["vgpu:1"] * (self.resource_class == VFIO_CLASS) + ["nvme:1"] * self.has_disk
        shunned = {f"trait:{name}": "forbidden" for name in self.forbidden}
        return {
            **({} if "vgpu:1" in aliases else {f"resources:{self.resource_class}": "1", **shunned}),
            **({"pci_passthrough:alias": ",".join(aliases)} if aliases else {}),
            **({f"trait:{FAST}": "required"} if self.is_fast else {}),
            **({f"resources:{UNITS}": str(self.units)} if self.units else {}),
        }


FLAVORS = {
    flavor.name: flavor
    for flavor in (
        Flavor("m1", "1g.5gb", s.CLASS_1G),
        Flavor("m2", "2g.10gb", s.CLASS_2G),
        Flavor("m3", "3g.20gb", s.CLASS_3G),
        Flavor("m7", "7g.40gb", s.CLASS_7G),
        Flavor("m1-disk", "1g.5gb", s.CLASS_1G, has_disk=True),
        Flavor("m1-fast", "1g.5gb", s.CLASS_1G, is_fast=True),
        Flavor("m3-fast", "3g.20gb", s.CLASS_3G, is_fast=True),
        Flavor("m7-fast", "7g.40gb", s.CLASS_7G, is_fast=True),
        Flavor("t4", "", "VGPU"),
        Flavor("a40", "", "CUSTOM_A40_12Q"),
        Flavor("v3", "3g.20gb", VFIO_CLASS),
        Flavor("v3-fast", "3g.20gb", VFIO_CLASS, is_fast=True),
    )
}


@dataclass(eq=False)
class Node:
    host: hosts.Host
    nova: object
    zone: str = "nova"
    cell: int = 1  # No API shows it.
    enabled: bool = True
    reason: str | None = None  # For which it is disabled.

    @property
    def name(self):
        return self.host.name

    @property
    def service(self):
        """Nova names a host by this, and never by its hypervisor."""
        return self.name.partition(".")[0]


@dataclass(eq=False)
class Group:
    uuid: str
    policy: str


@dataclass(eq=False)
class Instance:
    number: int
    flavor: Flavor
    group: Group | None
    pinned_zone: str | None
    node: Node | None = None
    status: str = "BUILD"
    power: str = "ACTIVE"  # As its owner wants it.
    task: str | None = None
    locked: bool = False
    actions: list = field(default_factory=list)
    created: float = 0
    user: str = "phil"
    project: str = "physics"
    name: str = ""

    @property
    def uuid(self):
        return s.server_id(self.number)


@dataclass(eq=False)
class Migration:
    number: int
    server: Instance
    live: bool
    source: Node
    wanted: Node
    began: float
    by: str
    action: dict
    status: str | None = None  # None until the conductor has made its record.
    destination: Node | None = None

    @property
    def uuid(self):
        return str(uuid.UUID(int=(0xE << 124) + self.number))


class Fault(Exception):
    """Takes the status and Nova's message."""


class Compute:
    def __init__(self, nodes, placement, clock, rng):
        self.nodes, self._placement, self._clock, self._rng = nodes, placement, clock, rng
        self.servers, self.migrations, self.groups = {}, [], {}
        self.flavors, self.keystone = dict(FLAVORS), Keystone()
        self.hostless = {}  # Those that found none, or are shelved.
        self.aggregates = []  # As the API has them.
        self._numbers = itertools.count(1)

    def group(self, policy):
        made = Group(str(uuid.UUID(int=(0xA << 124) + next(self._numbers))), policy)
        return self.groups.setdefault(made.uuid, made)

    def members(self, group):
        return [server for server in self.servers.values() if server.group is group]

    def _passes(self, server, node):
        fellows = [m.node for m in self.members(server.group) if m.node] if server.group else []
        if server.group and server.group.policy == "affinity" and fellows and node not in fellows:
            return False
        if server.group and server.group.policy == "anti-affinity" and node in fellows:
            return False
        root = node.host.root
        has_trait = FAST in root.traits or not server.flavor.is_fast
        is_in_zone = server.pinned_zone in (None, node.zone)
        has_room = "VCPU" in root.free and root.free.get(UNITS, 0) >= server.flavor.units
        return node.enabled and has_trait and is_in_zone and has_room

    def _claim(self, server, nodes):
        """On any free slice of its class. Returns the host, or None."""
        found = [
            (node, parent)
            for node in nodes
            if self._passes(server, node)
            for parent, name in sorted(Tenants(node.host, node.nova).offers().items())
            if name == server.flavor.resource_class
            if not (own := node.host.provider(parent))
            or own.traits.isdisjoint(server.flavor.forbidden)
        ]
        if not found:
            return None
        node, parent = self._rng.choice(found)
        Tenants(node.host, node.nova).claim(server.number, parent)
        if server.flavor.units:
            node.host.root.besides[server.uuid] = {UNITS: server.flavor.units}
        return node

    def _spawn(self, server, node):
        tenants = Tenants(node.host, node.nova)
        tenants.build(server.number)
        if server.power == "SHUTOFF":
            tenants.stop(server.number)
        there = node.host.servers.get(server.number)
        return bool(there and there.vgpu)

    def _leave(self, server, node):
        Tenants(node.host, node.nova).stop(server.number)
        node.host.servers.pop(server.number, None)

    def create(self, flavor, group=None, zone=None, nodes=None, **more):
        """None if it finds no host, or if its project's quota is used up."""
        server = Instance(next(self._numbers), self.flavors[flavor], group, zone, **more)
        name = server.flavor.resource_class
        if self.used(server.project)[name] >= self.keystone.limit(server.project, name):
            return None
        server.created, server.node = self._clock.now, self._claim(server, nodes or self.nodes)
        if server.node is None:
            server.status, self.hostless[server.uuid] = "ERROR", server
            self.fail(server, "create")
        return server.node and self.servers.setdefault(server.uuid, server)

    def used(self, project):
        own = (server for server in self.servers.values() if server.project == project)
        return Counter(server.flavor.resource_class for server in own)

    def fail(self, server, verb, why=NO_HOST):
        events = [{"event": "schedule_instances", "result": "Error", "details": why}]
        action = {"action": verb, "request_id": f"req-{next(self._numbers)}", "events": events}
        server.actions.insert(0, {**action, "message": "Error", "start_time": self._clock.now})

    def delete(self, server):
        for migration in [m for m in self.migrations if m.server is server]:
            self._placement.release(migration.uuid)
            self.migrations.remove(migration)
        for node in self.nodes:
            self._leave(server, node)
        self._placement.release(server.uuid)
        del self.servers[server.uuid]

    def switch(self, server, power):
        if server.status in ("ACTIVE", "SHUTOFF") and not server.task:
            server.status = server.power = power
            tenants = Tenants(server.node.host, server.node.nova)
            (tenants.start if power == "ACTIVE" else tenants.stop)(server.number)

    def migrate(self, server, service, *, live, by):
        """A lock does not stop an admin. Returns the request's ID."""
        verb = "os-migrateLive" if live else "migrate"
        near = (n for n in self.nodes if n.service == service and n.cell == server.node.cell)
        if server.task or server.status not in ("ACTIVE", "PAUSED" if live else "SHUTOFF"):
            state = f"task_state {server.task}" if server.task else f"vm_state {server.status}"
            raise Fault(409, f"Cannot '{verb}' instance {server.uuid} while it is in {state}")
        if (wanted := next(near, None)) is None:
            raise Fault(400, f"Compute host {service} could not be found.")
        number = next(self._numbers)
        action = {"action": "live-migration" if live else "migrate", "request_id": f"req-{number}"}
        server.actions.insert(0, action)
        server.task, server.status = "migrating", "MIGRATING" if live else "RESIZE"
        self.migrations.append(
            Migration(number, server, live, server.node, wanted, self._clock.now, by, action)
        )
        return action["request_id"]

    def awaiting(self, server):
        return next(
            (m for m in self.migrations if (m.server, m.status) == (server, "finished")), None
        )

    def confirm(self, server):
        if (migration := self.awaiting(server)) is None:
            raise Fault(409, f"Cannot 'confirmResize' instance {server.uuid} in this state")
        migration.status = "confirming"

    def tick(self):
        for server in [server for server in self.servers.values() if server.status == "BUILD"]:
            server.status = "ACTIVE"
            if not self._spawn(server, server.node):
                self.delete(server)
        for migration in self.migrations:
            self._advance(migration)

    def _advance(self, migration):
        server, status = migration.server, migration.status
        if status is None:
            migration.status = "accepted" if migration.live else "pre-migrating"
        elif status in ("accepted", "pre-migrating"):
            self._schedule(migration)
        elif status in ("running", "migrating"):
            self._arrive(migration)
        elif status == "confirming":
            migration.status, server.status = "confirmed", server.power
        elif status in ("confirmed", "completed"):  # A moment after its end.
            self._placement.release(migration.uuid)

    def _schedule(self, migration):
        server = migration.server
        self._placement.hand_over(server.uuid, migration.uuid)
        migration.destination = self._claim(server, {migration.wanted} - {migration.source})
        if migration.destination:
            migration.status = "running" if migration.live else "migrating"
            return
        self._placement.hand_over(migration.uuid, server.uuid)
        migration.status, server.status, server.task = "error", server.power, None
        migration.action["events"] = [
            {"event": "cold_migrate", "result": "Error", "details": NO_HOST}
        ]

    def _arrive(self, migration):
        server = migration.server
        self._leave(server, migration.source)
        server.node, server.task = migration.destination, None
        if not self._spawn(server, server.node):
            migration.status, server.status = "error", "ERROR"
            self._placement.release(migration.uuid)
        elif migration.live:
            migration.status, server.status = "completed", server.power
        else:
            migration.status, server.status = "finished", "VERIFY_RESIZE"
