"""Servers, flavors, hypervisors and migrations from Nova's API."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timezone
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from nova_mig.errors import Unavailable
from nova_mig.model.cloud import (
    Aggregate,
    Flavor,
    Hypervisor,
    Life,
    Migration,
    Server,
    ServerAction,
    ServerGroup,
)
from nova_mig.systems.openstack.cloud_api import CloudApi
from nova_mig.systems.openstack.compute_bodies import (
    NO_HOST,
    ActionBody,
    AggregateBody,
    FlavorBody,
    GroupBody,
    HypervisorBody,
    LifeBody,
    MigrationBody,
    ServerBody,
    ServiceBody,
)
from nova_mig.systems.openstack.http import NotFound, Rejected, one_line

ENDED = ("cancelled", "completed", "confirmed", "done", "error", "failed", "reverted")

T = TypeVar("T")


def _of_flavor(key: str) -> str:
    return f"/flavors/{quote(key, safe='')}"


class Compute:
    def __init__(self, api: CloudApi, progress: Callable[[str], None]) -> None:
        self._cloud, self._api, self._progress = api, api.compute, progress

    def _services(self) -> list[ServiceBody]:
        """Raises while a cell is down, which most lists pass over without a word."""
        found = self._api.part("/os-services?binary=nova-compute", "services", list[ServiceBody])
        for service in (service for service in found if service.status == "UNKNOWN"):
            raise Unavailable(f"the cell of {service.host} is down. Check its database.")
        return found

    def hypervisors(self, only: Iterable[str] | None = None) -> dict[str, Hypervisor]:
        """All of them, or those with these UUIDs."""
        if only is None:
            pages = self._pages("/os-hypervisors/detail", "hypervisors", HypervisorBody)
        else:
            paths = (f"/os-hypervisors/{quote(uuid)}" for uuid in only)
            pages = ([self._api.part(path, "hypervisor", HypervisorBody)] for path in paths)
        zones = {service.host: service.zone for service in self._services()}
        return {
            h.id: Hypervisor(
                h.id,
                h.hypervisor_hostname,
                h.service["host"],
                h.state == "up",
                h.status == "enabled",
                zones.get(h.service["host"], ""),
                h.service.get("id", ""),
                h.service.get("disabled_reason") or "",
            )
            for page in pages
            for h in page
        }

    def disable(self, service: str, reason: str) -> None:
        body = {"status": "disabled", "disabled_reason": reason}
        self._api.request("PUT", f"/os-services/{quote(service)}", body)

    def enable(self, service: str) -> None:
        self._api.request("PUT", f"/os-services/{quote(service)}", {"status": "enabled"})

    def flavors(self, *, by_age: bool = False) -> tuple[Flavor, ...]:
        if not self._cloud.is_admin():
            raise Unavailable("without the admin role, Nova silently leaves out private flavors.")
        path = "/flavors/detail?is_public=None" + "&sort_key=id" * by_age
        pages = self._pages(path, "flavors", FlavorBody)
        return tuple(flavor.parsed() for page in pages for flavor in page)

    def flavor(self, key: str) -> Flavor | None:
        try:
            return self._api.part(_of_flavor(key), "flavor", FlavorBody).parsed()
        except NotFound:
            return None

    def copy_flavor(self, key: str, name: str) -> None:
        """A private one of the same size, with that name and ID."""
        old = self._api.part(_of_flavor(key), "flavor", FlavorBody)
        size = {"vcpus": old.vcpus, "ram": old.ram, "disk": old.disk, "swap": int(old.swap or 0)}
        more = {
            "OS-FLV-EXT-DATA:ephemeral": old.listed_ephemeral,
            "os-flavor-access:is_public": False,
        }
        words = f"As {old.name}, and able to have the GPU slices that are held for your project."
        flavor = {"id": name, "name": name, "description": words, **size, **more}
        self._api.request("POST", "/flavors", {"flavor": flavor})

    def users_of(self, flavor: str) -> set[str]:
        """The projects that may use a private one."""
        path = f"{_of_flavor(flavor)}/os-flavor-access"
        return {
            row["tenant_id"] for row in self._api.part(path, "flavor_access", list[dict[str, str]])
        }

    def give_flavor(self, flavor: str, project: str) -> None:
        body = {"addTenantAccess": {"tenant": project}}
        self._api.request("POST", f"{_of_flavor(flavor)}/action", body)

    def delete_flavor(self, flavor: str) -> None:
        self._api.request("DELETE", _of_flavor(flavor))

    def set_specs(self, flavor: str, specs: Mapping[str, str]) -> None:
        self._api.request("POST", f"{_of_flavor(flavor)}/os-extra_specs", {"extra_specs": specs})

    def unset_spec(self, flavor: str, key: str) -> None:
        self._api.request("DELETE", f"{_of_flavor(flavor)}/os-extra_specs/{quote(key)}")

    def servers(self, node: str | None = None) -> tuple[Server, ...]:
        return tuple(s.parsed() for s in self._servers(ServerBody, {"node": node} if node else {}))

    def _servers(self, kind: type[T], filters: dict[str, str]) -> Iterator[T]:
        """With a filter or a marker, Nova leaves out a cell that is down."""
        path, number = f"/servers/detail?{urlencode({'all_tenants': '1', **filters})}", 0
        for page in self._pages(path, "servers", kind):
            yield from page
            number += len(page)
            self._progress(f"Read {number} servers.")
        self._services()

    def group(self, uuid: str) -> ServerGroup | None:
        try:
            found = self._api.part(f"/os-server-groups/{quote(uuid)}", "server_group", GroupBody)
        except NotFound:
            return None
        most = found.rules.get("max_server_per_host", 1)
        return ServerGroup(found.id, found.policy, most, found.members)

    def server(self, uuid: str) -> Server | None:
        try:
            return self._api.part(f"/servers/{quote(uuid)}", "server", ServerBody).parsed()
        except NotFound:
            return None

    def migrating_from(self, host: str) -> set[str]:
        """The migrations under way. Each holds the allocation on its source."""
        found = self.migrations(source_compute=host)
        return {migration.uuid for migration in found if migration.status not in ENDED}

    def migrations(self, **query: str) -> list[Migration]:
        """The newest first."""
        pages = self._pages(
            f"/os-migrations?{urlencode(query)}", "migrations", MigrationBody, marker="uuid"
        )
        found = sorted((item for page in pages for item in page), key=lambda item: -item.id)
        return [item.parsed() for item in found]

    def all_migrations(self, **query: str) -> list[Migration]:
        """Asks twice, since a list that lacks a cell looks like any other."""
        return [migration for _ in range(2) for migration in self.migrations(**query)]

    def act(self, server: str, action: str, arguments: object) -> str:
        """Returns the request's ID."""
        return self._api.begin(f"/servers/{quote(server)}/action", {action: arguments})

    def why_a_move_failed(self, server: str, request: str) -> str:
        """Where no action has that request's ID, the server's newest move counts."""
        path = f"/servers/{quote(server)}/os-instance-actions"
        listed = self._api.part(path, "instanceActions", list[ActionBody])
        moves = [each.request_id for each in listed if each.action in ("migrate", "live-migration")]
        request = request if request in moves else next(iter(moves), "")
        action = request and self._api.part(
            f"{path}/{quote(request)}", "instanceAction", ActionBody
        )
        failed = [event for event in action.events if event.result == "Error"] if action else []
        for event in sorted(failed, key=lambda event: not event.details):
            return f"{one_line(event.details or event.event + ' failed').rstrip('.')} ({request})"
        return "Nova gives no cause"

    def actions(self, server: str) -> list[ServerAction]:
        """The oldest first. They outlast the server."""
        path = f"/servers/{quote(server)}/os-instance-actions"
        try:
            pages = list(self._pages(path, "instanceActions", ActionBody, marker="request_id"))
        except NotFound:
            return []
        return sorted((each.parsed() for page in pages for each in page), key=lambda a: a.began)

    def found_no_host(self, server: str, action: ServerAction) -> bool:
        path = f"/servers/{quote(server)}/os-instance-actions/{quote(action.request)}"
        events = (
            self._api.part(path, "instanceAction", ActionBody).events if action.has_failed else ()
        )
        return any((event.details or "").startswith(NO_HOST) for event in events)

    def named(self, name: str) -> list[Server]:
        return [s.parsed() for s in self._servers(ServerBody, {"name": f"^{re.escape(name)}$"})]

    def lives(self, since: float, *, only_changed: bool = False) -> list[Life]:
        """The servers that exist, and those that were deleted after that time."""
        if not self._cloud.is_admin():
            raise Unavailable("without the admin role, Nova does not list all servers.")
        moment = f"{datetime.fromtimestamp(since, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
        found: dict[str, Life] = {}
        for more in [{"changes-since": moment}] + ([] if only_changed else [{}]):
            found.update((item.id, item.parsed()) for item in self._servers(LifeBody, more))
        return list(found.values())

    def aggregates(self) -> tuple[Aggregate, ...]:
        found = self._api.part("/os-aggregates", "aggregates", list[AggregateBody])
        return tuple(Aggregate(a.uuid, a.name, a.hosts, tuple(a.metadata.items())) for a in found)

    def limits(self, project: str) -> dict[str, int]:
        path = f"/limits?{urlencode({'tenant_id': project})}"
        return dict(self._api.part(path, "limits", dict[str, Any])["absolute"])

    def _pages(self, path: str, key: str, kind: type[T], marker: str = "id") -> Iterator[list[T]]:
        """Until one is empty. Nova drops items from a full page, and then gives it no link.

        No limit is sent, since Nova would then leave out a cell that is down without a word.
        """
        after, seen = "", {""}
        while True:
            try:
                body = self._api.ask("GET", path + after, dict[str, Any])
            except Rejected:
                if not after:
                    raise
                # The marker's cell is away, or the item has gone. That refuses nothing of ours.
                raise Unavailable(f"Nova's list of {key} has changed as it was read.") from None
            items = self._api.convert(body.get(key), list[dict[str, Any]])
            yield [self._api.convert(item, kind) for item in items]
            if not items:
                return
            last = quote(str(items[-1].get(marker)), safe="")
            if (after := f"{'&' if '?' in path else '?'}marker={last}") in seen:
                raise Unavailable(f"Nova's list of {key} goes round in a circle.")
            seen.add(after)
