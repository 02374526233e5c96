"""Servers, flavors, hypervisors and migrations from Nova's API."""

import math
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from nova_mig.errors import Unavailable
from nova_mig.model.cloud import Flavor, Hypervisor, Server
from nova_mig.systems.openstack.cloud_api import CloudApi, Missing

_SETTLED = ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED", "RESCUE")
_MOVING = ("BUILD", "MIGRATING", "RESIZE", "VERIFY_RESIZE", "REVERT_RESIZE", "REBUILD")
_ENDED = ("cancelled", "completed", "confirmed", "done", "error", "failed", "reverted")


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
        return Server(self.id, self.tenant_id, self.node, self.flavor.parsed(), settled, moving)


class _Hypervisor(msgspec.Struct):
    id: str
    hypervisor_hostname: str
    state: str
    status: str
    service: dict[str, Any]


class _Migration(msgspec.Struct):
    uuid: str
    status: str


class Compute:
    def __init__(self, api: CloudApi, progress: Callable[[str], None]) -> None:
        self._api, self._progress = api, progress

    def hypervisors(self) -> dict[str, Hypervisor]:
        # Nova drops a node without a service from its page, and then gives that page no link.
        pages = self._api.pages("/os-hypervisors/detail", "hypervisors", _Hypervisor, linked=False)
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
        if not self._api.is_admin():
            raise Unavailable("without the admin role, Nova silently leaves out private flavors.")
        pages = self._api.pages("/flavors/detail?is_public=None", "flavors", _Flavor)
        return tuple(flavor.parsed() for page in pages for flavor in page)

    def servers(self, node: str | None = None) -> tuple[Server, ...]:
        query, found = {"all_tenants": "1", **({"node": node} if node else {})}, []
        for page in self._api.pages(f"/servers/detail?{urlencode(query)}", "servers", _Server):
            found += [server.parsed() for server in page]
            self._progress(f"Read {len(found)} servers.")
        return tuple(found)

    def server(self, uuid: str) -> Server | None:
        try:
            return self._api.part("compute", f"/servers/{quote(uuid)}", "server", _Server).parsed()
        except Missing:
            return None

    def migrating_from(self, host: str) -> set[str]:
        """The migrations under way. Each holds the allocation on its source."""
        path = f"/os-migrations?{urlencode({'source_compute': host})}"
        pages = self._api.pages(path, "migrations", _Migration, marker="uuid")
        return {item.uuid for page in pages for item in page if item.status not in _ENDED}

    def aggregates(self) -> list[dict[str, Any]]:
        return self._api.part("compute", "/os-aggregates", "aggregates", list[dict[str, Any]])

    def limits(self, project: str) -> dict[str, int]:
        path = f"/limits?{urlencode({'tenant_id': project})}"
        return dict(self._api.part("compute", path, "limits", dict[str, Any])["absolute"])
