"""What we read of the bodies that Nova's API sends."""

import math
from datetime import datetime, timezone
from typing import Any

import msgspec

from nova_mig.errors import Unavailable
from nova_mig.model.cloud import (
    Flavor,
    Life,
    Migration,
    Server,
    ServerAction,
)

_SETTLED = ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED", "RESCUE")
_MOVING = ("BUILD", "MIGRATING", "RESIZE", "VERIFY_RESIZE", "REVERT_RESIZE", "REBUILD")
NO_HOST = "No valid host"


class FlavorBody(msgspec.Struct):
    vcpus: int
    ram: int
    disk: int
    extra_specs: dict[str, str]
    id: str = ""
    name: str = ""
    original_name: str = ""
    swap: int | str = 0  # An empty string for none.
    ephemeral: int = 0
    listed_ephemeral: int = msgspec.field(default=0, name="OS-FLV-EXT-DATA:ephemeral")
    is_public: bool = msgspec.field(default=True, name="os-flavor-access:is_public")

    def parsed(self) -> Flavor:
        disk = (
            self.disk
            + self.ephemeral
            + self.listed_ephemeral
            + math.ceil(int(self.swap or 0) / 1024)
        )
        specs = tuple(sorted(self.extra_specs.items()))
        name = self.name or self.original_name
        return Flavor(self.id, name, self.vcpus, self.ram, disk, specs, self.is_public)


class ServerBody(msgspec.Struct):
    id: str
    status: str
    name: str = ""
    tenant_id: str = ""
    flavor: FlavorBody | None = None
    locked: bool = False
    server_groups: list[str] | None = None
    task: str | None = msgspec.field(default=None, name="OS-EXT-STS:task_state")
    node: str | msgspec.UnsetType | None = msgspec.field(
        default=msgspec.UNSET, name="OS-EXT-SRV-ATTR:hypervisor_hostname"
    )

    def parsed(self) -> Server:
        if self.flavor is None or self.node is msgspec.UNSET:
            raise Unavailable(
                f"Nova does not say where server {self.id} is. A cell is down, or the "
                "credentials lack the admin role."
            )
        moving = bool(self.task) or self.status in _MOVING
        settled = self.status in _SETTLED and not moving
        state = (
            settled,
            moving,
            self.status,
            self.locked,
            min(self.server_groups or (), default=None),
            self.name,
        )
        return Server(self.id, self.tenant_id, self.node, self.flavor.parsed(), *state)


class LifeBody(msgspec.Struct):
    id: str
    status: str
    tenant_id: str
    flavor: FlavorBody
    created: datetime
    updated: datetime
    name: str = ""
    user_id: str = ""
    zone: str | None = msgspec.field(default=None, name="OS-EXT-AZ:availability_zone")
    fault: dict[str, Any] = {}
    host: str | None = msgspec.field(default=None, name="OS-EXT-SRV-ATTR:host")
    launched: datetime | None = msgspec.field(default=None, name="OS-SRV-USG:launched_at")
    terminated: datetime | None = msgspec.field(default=None, name="OS-SRV-USG:terminated_at")

    def parsed(self) -> Life:
        """launched_at begins anew at each move, so a life counts from its creation."""
        is_over = self.status in ("DELETED", "SHELVED_OFFLOADED")
        said = str(self.fault.get("message", "")).startswith(NO_HOST)
        return Life(
            uuid=self.id,
            project=self.tenant_id,
            flavor=self.flavor.parsed(),
            created=_seconds(self.created),
            ended=_seconds(self.terminated or self.updated) if is_over else None,
            has_run=bool(self.launched),
            found_no_host=not (self.launched or self.host) and (said or self.status == "DELETED"),
            name=self.name,
            user=self.user_id,
            zone=self.zone or "",
            status=self.status,
            updated=_seconds(self.updated),
            launched=_seconds(self.launched) if self.launched else None,
            has_a_host=bool(self.host),
        )


def _seconds(moment: datetime) -> float:
    """Nova leaves the zone out of some times. All are in UTC."""
    return moment.replace(tzinfo=timezone.utc).timestamp()


class HypervisorBody(msgspec.Struct):
    id: str
    hypervisor_hostname: str
    state: str
    status: str
    service: dict[str, Any]


class ServiceBody(msgspec.Struct):
    host: str
    status: str
    zone: str = ""


class AggregateBody(msgspec.Struct):
    uuid: str
    name: str
    hosts: tuple[str, ...]
    metadata: dict[str, str]


class GroupBody(msgspec.Struct):
    id: str
    policy: str
    members: tuple[str, ...]
    rules: dict[str, int] = {}


class EventBody(msgspec.Struct):
    event: str
    result: str | None = None
    details: str | None = None


class ActionBody(msgspec.Struct):
    action: str
    request_id: str
    start_time: datetime | None = None
    updated_at: datetime | None = None
    user_id: str | None = None
    message: str | None = None
    events: list[EventBody] = []

    def parsed(self) -> ServerAction:
        began = _seconds(self.start_time) if self.start_time else 0
        ended = _seconds(self.updated_at) if self.updated_at else began
        who = self.user_id or ""
        return ServerAction(self.action, self.request_id, began, ended, who, bool(self.message))


class MigrationBody(msgspec.Struct):
    uuid: str
    status: str
    id: int = 0
    instance_uuid: str = ""
    migration_type: str = ""
    source_node: str | None = None
    dest_node: str | None = None
    created_at: datetime | None = None
    user_id: str | None = None
    old_instance_type_id: int | None = None
    new_instance_type_id: int | None = None

    def parsed(self) -> Migration:
        way = self.source_node or "", self.dest_node or ""
        began = _seconds(self.created_at) if self.created_at else 0
        return Migration(
            self.uuid,
            self.instance_uuid,
            self.migration_type,
            self.status,
            *way,
            began,
            self.user_id or "",
            self.old_instance_type_id,
            self.new_instance_type_id,
        )
