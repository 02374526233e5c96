"""Nova's API over the servers in memory, request by request, as far as nova-mig uses it."""

import re
from dataclasses import replace
from datetime import datetime, timezone
from urllib.parse import parse_qsl, unquote

from tests.life.fleet.compute import FAST, FLAVORS, Fault

PAGE = 3  # So that every list has several.


def _time(seconds):
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%dT%H:%M:%S.%f}"


def _flavor(specs):
    return {"vcpus": 1, "ram": 0, "disk": 0, "extra_specs": specs}


def _as_nova_takes(name, specs):
    base = next(f for f in FLAVORS.values() if f"resources:{f.resource_class}" in specs)
    forbidden = tuple(key.removeprefix("trait:") for key in specs if specs[key] == "forbidden")
    more = {"is_fast": f"trait:{FAST}" in specs, "has_disk": "pci_passthrough:alias" in specs}
    return replace(base, name=name, forbidden=forbidden, **more)


def _page(key, items, query, marker="id"):
    """It gives no link, as after Nova has dropped an item from a full page."""
    keys = [item[marker] for item in items]
    if "marker" in query and query["marker"] not in keys:
        raise Fault(400, f"marker [{query['marker']}] not found")
    start = keys.index(query["marker"]) + 1 if "marker" in query else 0
    return {key: items[start : start + PAGE]}


class Api:
    def __init__(self, compute):
        self._compute = compute
        self.specs = {name: dict(flavor.specs) for name, flavor in FLAVORS.items()}  # By flavor.
        self.access = {}  # The projects of each private one.

    def answer(self, method, url, body, *, by, cell_is_away=False):
        """A POST's answer is its request's ID."""
        path, _, query = url.partition("?")
        query, compute = dict(parse_qsl(query)), self._compute
        if lister := _LISTS.get(path):
            return lister(self, query, cell_is_away)
        if match := re.fullmatch("/os-hypervisors/(.*)", path):
            rows = self._hypervisor_rows(cell_is_away)
            return {"hypervisor": next(row for row in rows if row["id"] == match[1])}
        if match := re.fullmatch("/os-services/(.*)", path):
            node = next(node for node in compute.nodes if node.service == match[1])
            node.enabled, node.reason = body["status"] == "enabled", body.get("disabled_reason")
            return {}
        if match := re.fullmatch("/flavors/?([^/]*)/?([^/]*)/?(.*)", path):
            return self._of_a_flavor(method, body, *match.groups())
        if match := re.fullmatch("/os-server-groups/(.*)", path):
            group = compute.groups[match[1]]
            members = [server.uuid for server in compute.members(group)]
            return {"server_group": {"id": group.uuid, "policy": group.policy, "members": members}}
        return self._of_a_server(method, path, query, body, by, cell_is_away)

    def _of_a_flavor(self, method, body, name, part, key):
        if not name:
            self.specs[body["flavor"]["id"]], self.access[body["flavor"]["id"]] = {}, []
        elif name not in self.specs:
            raise Fault(404, f"Flavor {name} could not be found.")
        elif part == "os-extra_specs":
            self.specs[name].update(body["extra_specs"]) if body else self.specs[name].pop(
                unquote(key)
            )
        elif part == "action":
            self.access[name].append(body["addTenantAccess"]["tenant"])
            self._compute.flavors[name] = _as_nova_takes(name, self.specs[name])
        elif part:
            return {"flavor_access": [{"tenant_id": project} for project in self.access[name]]}
        elif method == "DELETE":
            del self.specs[name], self.access[name]
            self._compute.flavors.pop(name, None)
        else:
            return {"flavor": self._flavor_row(name)}
        return {}

    def _flavor_row(self, name):
        is_public = {"os-flavor-access:is_public": name not in self.access}
        return {"id": name, "name": name, **is_public, **_flavor(self.specs[name])}

    def _of_a_server(self, method, path, query, body, by, cell_is_away):
        compute = self._compute
        key, part = re.fullmatch("/servers/([^/]+)/?(.*)", path).groups()
        if (server := compute.servers.get(key) or compute.hostless.get(key)) is None:
            raise Fault(404, f"Instance {key} could not be found.")
        if cell_is_away and not part:
            return {
                "server": {"id": key, "status": "UNKNOWN", "flavor": _flavor(server.flavor.specs)}
            }
        if cell_is_away:
            raise Fault(500, "Unexpected API Error.")
        if method == "POST":
            return self._act(server, body, by)
        if not part:
            groups = [server.group.uuid] if server.group else []
            return {"server": {**_server(server), "server_groups": groups}}
        actions = [{**a, "start_time": _time(a.get("start_time", 0))} for a in server.actions]
        if part == "os-instance-actions":
            return _page("instanceActions", actions, query, "request_id")
        return {"instanceAction": next(a for a in actions if part.endswith(a["request_id"]))}

    def _act(self, server, body, by):
        ((verb, arguments),) = body.items()
        if verb == "confirmResize":
            return self._compute.confirm(server)
        return self._compute.migrate(server, arguments["host"], live=verb != "migrate", by=by)

    def _services(self, query, is_away):
        def row(node):
            known = {"status": "enabled" if node.enabled else "disabled", "zone": node.zone}
            return {"host": node.service, **({"status": "UNKNOWN"} if is_away else known)}

        return {"services": list(map(row, self._compute.nodes))}

    def _hypervisors(self, query, is_away):
        return _page("hypervisors", self._hypervisor_rows(is_away), query)

    def _hypervisor_rows(self, is_away):
        if is_away:
            raise Fault(500, "Unexpected API Error.")
        return [
            {
                "id": node.host.root.uuid,
                "hypervisor_hostname": node.name,
                "state": "up" if node.nova.conf else "down",
                "status": "enabled" if node.enabled else "disabled",
                "service": {
                    "host": node.service,
                    "id": node.service,
                    "disabled_reason": node.reason,
                },
            }
            for node in self._compute.nodes
        ]

    def _aggregates(self, query, is_away):
        return {"aggregates": self._compute.aggregates}

    def _flavors(self, query, is_away):
        return _page("flavors", list(map(self._flavor_row, self.specs)), query)

    def _servers(self, query, is_away):
        found = (*self._compute.servers.values(), *self._compute.hostless.values())
        rows = [
            _server(server)
            for server in found
            if ("node" not in query or (server.node and query["node"] == server.node.name))
            and ("changes-since" in query or server.status != "DELETED")
            and re.search(query.get("name", ""), f"server-{server.number}")
        ]
        if is_away and set(query) == {"all_tenants"}:
            return {"servers": [{"id": row["id"], "status": "UNKNOWN"} for row in rows]}
        return {"servers": []} if is_away else _page("servers", rows, query)

    def _migrations(self, query, is_away):
        known = {"instance_uuid", "source_compute", "migration_type", "status"}
        assert set(query) <= {*known, "marker", "changes-since"}, query
        rows = [
            {
                "id": migration.number,
                "uuid": migration.uuid,
                "status": migration.status,
                "instance_uuid": migration.server.uuid,
                "migration_type": "live-migration" if migration.live else "migration",
                "source_compute": migration.source.service,
                "source_node": migration.source.name,
                "dest_node": migration.destination and migration.destination.name,
                "user_id": "carol" if migration.by == "carol" else "admin",
                "created_at": _time(migration.began),
            }
            for migration in reversed(self._compute.migrations)
            if migration.status
        ]
        filters = {key: value for key, value in query.items() if key in known}
        rows = [row for row in rows if filters.items() <= row.items()]
        return _page("migrations", [] if is_away else rows, query, "uuid")


_LISTS = {
    "/os-services": Api._services,
    "/os-hypervisors/detail": Api._hypervisors,
    "/os-aggregates": Api._aggregates,
    "/flavors/detail": Api._flavors,
    "/servers/detail": Api._servers,
    "/os-migrations": Api._migrations,
}


def _server(server):
    node, is_refused = server.node, server.status == "ERROR" and not server.node
    has_run = server.status != "BUILD" and (node or server.status == "SHELVED_OFFLOADED")
    return {
        "id": server.uuid,
        "name": server.name or f"server-{server.number}",
        "status": server.status,
        "tenant_id": server.project,
        "user_id": server.user,
        "flavor": {"original_name": server.flavor.name, **_flavor(server.flavor.specs)},
        "locked": server.locked,
        "created": _time(server.created),
        "updated": _time(server.created),
        **({"fault": {"message": server.actions[0]["events"][0]["details"]}} if is_refused else {}),
        "OS-EXT-AZ:availability_zone": node.zone if node else server.pinned_zone or "",
        "OS-SRV-USG:launched_at": _time(server.created) if has_run else None,
        "OS-EXT-STS:task_state": server.task,
        "OS-EXT-SRV-ATTR:host": node and node.service,
        "OS-EXT-SRV-ATTR:hypervisor_hostname": node and node.name,
    }
