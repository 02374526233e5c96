"""Servers, flavors, hypervisors and migrations from Nova's API."""

import math
import re
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from nova_mig.errors import Unavailable
from nova_mig.model.cloud import Flavor, Hypervisor, Life, Migration, Server
from nova_mig.systems.openstack.cloud_api import CloudApi
from nova_mig.systems.openstack.http import NotFound

_SETTLED = ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED", "RESCUE")
_MOVING = ("BUILD", "MIGRATING", "RESIZE", "VERIFY_RESIZE", "REVERT_RESIZE", "REBUILD")
ENDED = ("cancelled", "completed", "confirmed", "done", "error", "failed", "reverted")

T = TypeVar("T")


class _Flavor(msgspec.Struct):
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

    def parsed(self) -> Flavor:
        disk = (
            self.disk
            + self.ephemeral
            + self.listed_ephemeral
            + math.ceil(int(self.swap or 0) / 1024)
        )
        specs = tuple(sorted(self.extra_specs.items()))
        return Flavor(self.id, self.name or self.original_name, self.vcpus, self.ram, disk, specs)


class _Server(msgspec.Struct):
    id: str
    status: str
    tenant_id: str = ""
    flavor: _Flavor | None = None
    locked: bool = False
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
        state = settled, moving, self.status, self.locked
        return Server(self.id, self.tenant_id, self.node, self.flavor.parsed(), *state)


class _Life(msgspec.Struct):
    id: str
    status: str
    tenant_id: str
    flavor: _Flavor
    created: datetime
    updated: datetime
    fault: dict[str, Any] = {}
    host: str | None = msgspec.field(default=None, name="OS-EXT-SRV-ATTR:host")
    launched: datetime | None = msgspec.field(default=None, name="OS-SRV-USG:launched_at")
    terminated: datetime | None = msgspec.field(default=None, name="OS-SRV-USG:terminated_at")

    def parsed(self) -> Life:
        """launched_at begins anew at each move, so a life counts from its creation."""
        is_over = self.status in ("DELETED", "SHELVED_OFFLOADED")
        ended = _seconds(self.terminated or self.updated) if is_over else None
        said = str(self.fault.get("message", "")).startswith("No valid host")
        no_host = not (self.launched or self.host) and (said or self.status == "DELETED")
        flavor, created = self.flavor.parsed(), _seconds(self.created)
        return Life(self.id, self.tenant_id, flavor, created, ended, bool(self.launched), no_host)


def _seconds(moment: datetime) -> float:
    """Nova leaves the zone out of some times. All are in UTC."""
    return moment.replace(tzinfo=timezone.utc).timestamp()


class _Hypervisor(msgspec.Struct):
    id: str
    hypervisor_hostname: str
    state: str
    status: str
    service: dict[str, Any]


class _Migration(msgspec.Struct):
    uuid: str
    status: str
    id: int = 0
    instance_uuid: str = ""
    migration_type: str = ""

    def parsed(self) -> Migration:
        return Migration(self.uuid, self.instance_uuid, self.migration_type, self.status)


class Compute:
    def __init__(self, api: CloudApi, progress: Callable[[str], None]) -> None:
        self._cloud, self._api, self._progress = api, api.compute, progress

    def hypervisors(self) -> dict[str, Hypervisor]:
        # Nova drops a node without a service from its page, and then gives that page no link.
        pages = self._pages("/os-hypervisors/detail", "hypervisors", _Hypervisor, linked=False)
        return {
            h.id: Hypervisor(
                h.id,
                h.hypervisor_hostname,
                h.service["host"],
                h.state == "up",
                h.status == "enabled",
            )
            for page in pages
            for h in page
        }

    def flavors(self) -> tuple[Flavor, ...]:
        if not self._cloud.is_admin():
            raise Unavailable("without the admin role, Nova silently leaves out private flavors.")
        pages = self._pages("/flavors/detail?is_public=None", "flavors", _Flavor)
        return tuple(flavor.parsed() for page in pages for flavor in page)

    def servers(self, node: str | None = None) -> tuple[Server, ...]:
        query, found = {"all_tenants": "1", **({"node": node} if node else {})}, []
        for page in self._pages(f"/servers/detail?{urlencode(query)}", "servers", _Server):
            found += [server.parsed() for server in page]
            self._progress(f"Read {len(found)} servers.")
        return tuple(found)

    def server(self, uuid: str) -> Server | None:
        try:
            return self._api.part(f"/servers/{quote(uuid)}", "server", _Server).parsed()
        except NotFound:
            return None

    def migrating_from(self, host: str) -> set[str]:
        """The migrations under way. Each holds the allocation on its source."""
        found = self.migrations(source_compute=host)
        return {migration.uuid for migration in found if migration.status not in ENDED}

    def migrations(self, **query: str) -> list[Migration]:
        """The newest first."""
        pages = self._pages(
            f"/os-migrations?{urlencode(query)}", "migrations", _Migration, marker="uuid"
        )
        found = sorted((item for page in pages for item in page), key=lambda item: -item.id)
        return [item.parsed() for item in found]

    def act(self, server: str, action: str, arguments: object) -> None:
        self._api.request("POST", f"/servers/{quote(server)}/action", {action: arguments})

    def last_failure(self, server: str) -> str:
        """The event that failed in the server's last action."""
        path = f"/servers/{quote(server)}/os-instance-actions"
        for action in self._api.part(path, "instanceActions", list[dict[str, Any]])[:1]:
            whole = self._api.part(
                f"{path}/{action['request_id']}", "instanceAction", dict[str, Any]
            )
            for event in (e for e in whole.get("events", ()) if e.get("result") == "Error"):
                return f"{event['event']} failed in request {action['request_id']}"
        return "Nova gives no cause"

    def named(self, name: str) -> list[Server]:
        query = urlencode({"all_tenants": "1", "name": f"^{re.escape(name)}$"})
        return [
            s.parsed()
            for page in self._pages(f"/servers/detail?{query}", "servers", _Server)
            for s in page
        ]

    def lives(self, since: float, *, only_changed: bool = False) -> list[Life]:
        """The servers that exist, and those that were deleted after that time."""
        if not self._cloud.is_admin():
            raise Unavailable("without the admin role, Nova does not list all servers.")
        moment = f"{datetime.fromtimestamp(since, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
        found: dict[str, Life] = {}
        for more in [{"changes-since": moment}] + ([] if only_changed else [{}]):
            path = f"/servers/detail?{urlencode({'all_tenants': '1', **more})}"
            for page in self._pages(path, "servers", _Life):
                found.update((item.id, item.parsed()) for item in page)
                self._progress(f"Read {len(found)} servers.")
        return list(found.values())

    def aggregates(self) -> list[dict[str, Any]]:
        return self._api.part("/os-aggregates", "aggregates", list[dict[str, Any]])

    def limits(self, project: str) -> dict[str, int]:
        path = f"/limits?{urlencode({'tenant_id': project})}"
        return dict(self._api.part(path, "limits", dict[str, Any])["absolute"])

    def _pages(
        self, path: str, key: str, kind: type[T], marker: str = "id", *, linked: bool = True
    ) -> Iterator[list[T]]:
        """Nova's links are not followed: behind a proxy they can name another host.

        No limit is sent, since Nova would then leave out a cell that is down without a word.
        """
        after, seen = "", {""}
        while True:
            body = self._api.ask("GET", path + after, dict[str, Any])
            items = self._api.convert(body.get(key), list[dict[str, Any]])
            yield [self._api.convert(item, kind) for item in items]
            if not items or (linked and not body.get(f"{key}_links")):
                return
            last = quote(str(items[-1].get(marker)), safe="")
            if (after := f"{'&' if '?' in path else '?'}marker={last}") in seen:
                raise Unavailable(f"Nova's list of {key} goes round in a circle.")
            seen.add(after)
