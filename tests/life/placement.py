"""Placement in memory, request by request, as far as nova-mig uses it."""

import itertools
import re
import uuid
from dataclasses import dataclass, field
from urllib.parse import parse_qsl


class Refused(Exception):
    """Takes the HTTP status."""


@dataclass
class Provider:
    uuid: str
    name: str
    parent: str | None
    generation: int = 0
    inventories: dict = field(default_factory=dict)
    traits: set = field(default_factory=set)
    aggregates: set = field(default_factory=set)
    allocations: dict = field(default_factory=dict)  # Each consumer holds one of a class.
    besides: dict = field(default_factory=dict)  # What some of them hold with it, by class.

    @property
    def root(self):
        return self.parent or self.uuid

    def used(self, name):
        return sum(self.amounts(consumer).get(name, 0) for consumer in self.allocations)

    def amounts(self, consumer):
        return {self.allocations[consumer]: 1, **self.besides.get(consumer, {})}

    def capacity(self, name):
        return self.inventories[name]["total"] - self.inventories[name]["reserved"]

    @property
    def free(self):
        """By class, where there is any."""
        left = {name: self.capacity(name) - self.used(name) for name in self.inventories}
        return {name: number for name, number in left.items() if number > 0}

    def set_inventories(self, inventories):
        if not set(self.allocations.values()) <= set(inventories):
            raise Refused(409)
        defaults = {"reserved": 0, "allocation_ratio": 1.0}
        self.inventories = {name: {**defaults, **fields} for name, fields in inventories.items()}
        self.generation += 1

    def set_labels(self, traits, aggregates):
        if (set(traits), set(aggregates)) != (self.traits, self.aggregates):
            self.traits, self.aggregates = set(traits), set(aggregates)
            self.generation += 1

    def allocate(self, consumer, name):
        self.allocations[consumer] = name
        self.generation += 1


class Placement:
    defined = frozenset()  # Traits that need be on no provider.

    def __init__(self):
        self.providers = {}
        self._numbers = itertools.count(1)

    def named(self, name):
        return next((p for p in self.providers.values() if p.name == name), None)

    def add(self, name, parent=None, key=None):
        if self.named(name) or key in self.providers:
            raise Refused(409)
        key = key or str(uuid.UUID(int=next(self._numbers)))
        self.providers[key] = Provider(key, name, parent)
        return self.providers[key]

    def delete(self, provider):
        if provider.allocations or any(p.parent == provider.uuid for p in self.providers.values()):
            raise Refused(409)
        del self.providers[provider.uuid]

    def release(self, consumer):
        """That raises no provider's generation."""
        for provider in self.providers.values():
            provider.allocations.pop(consumer, None)

    def answer(self, method, url, body):
        path, _, query = url.partition("?")
        query = dict(parse_qsl(query))
        if method == "PUT" and re.match("/(traits|resource_classes)/", path):
            if "/CUSTOM_" not in path:
                raise Refused(400)
            if path.startswith("/traits/"):
                self.defined |= {path.rpartition("/")[2]}
            return None
        if path == "/traits":
            in_use = (name for provider in self.providers.values() for name in provider.traits)
            return {"traits": sorted({*self.defined, *in_use})}
        if path == "/allocation_candidates":
            return {"allocation_requests": [], "provider_summaries": self._summaries(query)}
        if path == "/resource_providers" and method == "POST":
            return _listed(self.add(body["name"], key=body["uuid"]))
        if path == "/resource_providers":
            return {"resource_providers": list(map(_listed, self._matching(query)))}
        key, part = re.fullmatch("/resource_providers/([^/]+)/?(.*)", path).groups()
        if key not in self.providers:
            raise Refused(404)
        provider = self.providers[key]
        if method == "DELETE":
            return self.delete(provider)
        if method == "PUT":
            self._put(provider, part, body)
        if not part:
            return _listed(provider)
        return {"resource_provider_generation": provider.generation, part: _part(provider, part)}

    def _put(self, provider, part, body):
        if not part:
            if self.named(body["name"]) not in (None, provider):
                raise Refused(409)
            provider.name = body["name"]
            provider.parent = body.get("parent_provider_uuid", provider.parent)
        elif body["resource_provider_generation"] != provider.generation:
            raise Refused(409)
        elif part == "inventories":
            provider.set_inventories(body[part])
        else:
            setattr(provider, part, set(body[part]))
            provider.generation += 1

    def _matching(self, query):
        tree = self.providers.get(query.get("in_tree"))
        members = set(query.get("member_of", "").removeprefix("in:").split(","))
        return [
            provider
            for provider in self.providers.values()
            if query.get("name", provider.name) == provider.name
            and query.get("uuid", provider.uuid) == provider.uuid
            and ("in_tree" not in query or (tree and tree.root == provider.root))
            and ("member_of" not in query or members & provider.aggregates)
        ]

    def _summaries(self, query):
        name = query["resources"].partition(":")[0]
        roots = {provider.root for provider in self._matching(query) if name in provider.free}
        return {
            provider.uuid: {
                "resources": {
                    held: {"capacity": provider.capacity(held), "used": provider.used(held)}
                    for held in provider.inventories
                },
                "traits": sorted(provider.traits),
            }
            for provider in self.providers.values()
            if provider.root in roots
        }


def _listed(provider):
    return {
        "uuid": provider.uuid,
        "name": provider.name,
        "generation": provider.generation,
        "parent_provider_uuid": provider.parent,
        "root_provider_uuid": provider.root,
    }


def _part(provider, part):
    if part == "usages":
        return {name: provider.used(name) for name in provider.inventories}
    if part == "allocations":
        return {key: {"resources": provider.amounts(key)} for key in provider.allocations}
    return provider.inventories if part == "inventories" else sorted(getattr(provider, part))
