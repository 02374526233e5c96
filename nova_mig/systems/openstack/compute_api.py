"""Servers, flavors, hypervisors and migrations from Nova's API."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from nova_mig.errors import Unavailable
from nova_mig.model.cloud import Flavor, Hypervisor, Server
from nova_mig.systems.openstack.cloud_api import CloudApi
from nova_mig.systems.openstack.http import NotFound

_SETTLED = ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED", "RESCUE")
_MOVING = ("BUILD", "MIGRATING", "RESIZE", "VERIFY_RESIZE", "REVERT_RESIZE", "REBUILD")
_ENDED = ("cancelled", "completed", "confirmed", "done", "error", "failed", "reverted")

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
        path = f"/os-migrations?{urlencode({'source_compute': host})}"
        pages = self._pages(path, "migrations", _Migration, marker="uuid")
        return {item.uuid for page in pages for item in page if item.status not in _ENDED}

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
