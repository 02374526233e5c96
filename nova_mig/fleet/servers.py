"""Reads all that decides where a server can go."""

import re

from nova_mig.errors import BadInput
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import MovableServer, Node, Server, ServerGroup
from nova_mig.model.placement import Provider
from nova_mig.rules.fleet.audit import specs
from nova_mig.rules.words import count


def named(observer: FleetObserver, name: str) -> Server:
    by_id = observer.compute.server(name) if re.fullmatch("[0-9a-f-]{36}", name) else None
    found = [by_id] if by_id else observer.compute.named(name)
    if len(found) != 1:
        raise BadInput(f"Nova has {count(len(found), 'server')} called {name}. Give its ID.")
    return found[0]


class Finder:
    """Asks for a server when it is first wanted, and only once."""

    def __init__(self, observer: FleetObserver) -> None:
        self._observer = observer
        self.found: dict[str, MovableServer] = {}
        self._servers: dict[str, Server | None] = {}
        self._groups: dict[str, ServerGroup | None] = {}
        self._consumers: dict[str, tuple[str, ...]] = {}
        self._able: dict[str, frozenset[str] | None] = {}

    def __call__(self, node: Node, provider: Provider) -> list[MovableServer]:
        if provider.uuid not in self._consumers:
            self._consumers[provider.uuid] = self._observer.placement.consumers(provider.uuid)
        return list(filter(None, (self.read(key, node) for key in self._consumers[provider.uuid])))

    def _server(self, uuid: str) -> Server | None:
        if uuid not in self._servers:
            self._servers[uuid] = self._observer.compute.server(uuid)
        return self._servers[uuid]

    def read(self, uuid: str, node: Node) -> MovableServer | None:
        """None if that is no server, but a migration or one that has gone."""
        if uuid not in self.found and (server := self._server(uuid)):
            held = self._observer.placement.held_by(uuid)
            group = self._group(server.group) if server.group else None
            is_binding = group is not None and group.policy == "anti-affinity"
            others = (self._server(key) for key in group.members) if group and is_binding else ()
            fellows = tuple(s.node for s in others if s and s.node and s.uuid != uuid)
            able = self._hosts_with_room(server, held.get(node.uuid, {}))
            self.found[uuid] = MovableServer(server, held, group, fellows, able)
        return self.found.get(uuid)

    def _group(self, uuid: str) -> ServerGroup | None:
        if uuid not in self._groups:
            self._groups[uuid] = self._observer.compute.group(uuid)
        return self._groups[uuid]

    def _hosts_with_room(self, server: Server, held: dict[str, int]) -> frozenset[str] | None:
        flavor = server.flavor
        ways = specs.ways_on_the_root(flavor) if specs.has_fallback(flavor) else [held]
        if (key := repr(ways)) not in self._able:
            self._able[key] = self._observer.hosts_with_room(ways)
        return self._able[key]
