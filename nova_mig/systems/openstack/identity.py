"""Projects and unified limits in Keystone."""

from typing import Any
from urllib.parse import quote, urlencode

from nova_mig.errors import BadInput, Unavailable
from nova_mig.model.cloud import Limits
from nova_mig.systems.openstack.cloud_api import CloudApi

_PREFIX = "class:"
# We ask for system scope ourselves, for Keystone alone. Placement and Nova would refuse it.
FILTERED = (
    "Keystone may hide other projects' limits from this user. Give the user a role on the system "
    "(openstack role add --system all), and keep the project in clouds.yaml."
)


class Identity:
    def __init__(self, api: CloudApi) -> None:
        system = api.system_scoped()
        self._api, self._sees_all = (system or api).identity, system is not None
        self._own_project = getattr(api.access(), "project_id", None)
        self._scope = self._find_scope(api.connection.config.get_region_name("compute"))

    def _list(self, key: str, **query: str | None) -> list[dict[str, Any]]:
        given = {name: value for name, value in query.items() if value}
        return self._api.part(f"/{key}?{urlencode(given)}", key, list[dict[str, Any]])

    def _find_scope(self, region: str | None) -> dict[str, Any]:
        """oslo.limit takes service and region from Nova's endpoint, and sees no other rows."""
        services = self._list("services", type="compute")
        if len(services) != 1:
            raise Unavailable(f"Keystone has {len(services)} compute services, and one is needed.")
        regions = {e["region_id"] for e in self._list("endpoints", service_id=services[0]["id"])}
        if region not in regions and (region or len(regions) != 1):
            known = ", ".join(sorted(map(str, regions)))
            raise BadInput(f"Nova's regions are {known}. Set region_name, or OS_REGION_NAME.")
        return {"service_id": services[0]["id"], "region_id": region or regions.pop()}

    def projects(self) -> dict[str, tuple[str, ...]]:
        """For each ID its name, and name@domain."""
        domains = {domain["id"]: domain["name"] for domain in self._list("domains")}
        return {
            p["id"]: (p["name"], f"{p['name']}@{domains.get(p['domain_id'], p['domain_id'])}")
            for p in self._list("projects")
        }

    def _rows(self, key: str, **query: str | None) -> list[dict[str, Any]]:
        rows = self._list(key, service_id=self._scope["service_id"], **query)
        return [
            {**row, "class": row["resource_name"].removeprefix(_PREFIX)}
            for row in rows
            if row.get("region_id") == self._scope["region_id"]
            and row["resource_name"].startswith(_PREFIX)
        ]

    def limits(self, resource_class: str | None = None, project: str | None = None) -> Limits:
        """All of them, or only those of a class or a project."""
        name = resource_class and _PREFIX + resource_class
        overrides = {
            (row["project_id"], row["class"]): (row["id"], row["resource_limit"])
            for row in self._rows("limits", resource_name=name, project_id=project)
            if row["project_id"]
        }
        registered = self._rows("registered_limits", resource_name=name)
        return Limits(
            {row["class"]: row["default_limit"] for row in registered},
            overrides,
            self._sees_all or any(other != self._own_project for other, _ in overrides),
        )

    def _create(self, key: str, resource_class: str, **fields: object) -> None:
        scope = {name: value for name, value in self._scope.items() if value}
        row = {**scope, "resource_name": _PREFIX + resource_class, **fields}
        self._api.request("POST", f"/{key}", {key: [row]})

    def register(self, resource_class: str, default: int) -> None:
        self._create("registered_limits", resource_class, default_limit=default)

    def set_limit(self, project: str, resource_class: str, value: int, row: str | None) -> None:
        if row and value:
            body = {"limit": {"resource_limit": value}}
            self._api.request("PATCH", f"/limits/{quote(row)}", body)
            return
        if row:  # Keystone accepts an update to 0, and drops it.
            self._api.request("DELETE", f"/limits/{quote(row)}")
        self._create("limits", resource_class, project_id=project, resource_limit=value)
