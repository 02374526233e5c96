"""Placement's answers as values, for one host and for a whole cloud alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec

from nova_mig.model.placement import Inventory, Provider
from nova_mig.systems.openstack import provider_names
from nova_mig.systems.openstack.http import NotFound, Service

T = TypeVar("T")
# One of these has room on nearly every host, and any match brings the whole tree's summaries.
PROBES = ("MEMORY_MB", "VCPU", "PCPU", "DISK_GB")
PCI_TRACKER = "COMPUTE_MANAGED_PCI_DEVICE"  # Nova gives it to each provider of a PCI device.


class Listed(msgspec.Struct):
    uuid: str
    name: str
    generation: int
    root_provider_uuid: str
    parent_provider_uuid: str | None = None


class Stock(msgspec.Struct):
    """One class of a provider's inventory."""

    total: int
    reserved: int
    allocation_ratio: float


class Written(msgspec.Struct):
    resource_provider_generation: int


class Inventories(Written):
    inventories: dict[str, dict[str, Any]]


class _Figures(msgspec.Struct):
    capacity: int
    used: int


class Summary(msgspec.Struct):
    resources: dict[str, _Figures]
    traits: tuple[str, ...]

    @property
    def inventories(self) -> tuple[Inventory, ...]:
        held = self.resources
        return tuple(
            Inventory(name, held[name].capacity, held[name].used, None) for name in sorted(held)
        )


class Allocation(msgspec.Struct):
    resources: dict[str, int]


class _Providers(msgspec.Struct):
    resource_providers: list[Listed]


class _Candidates(msgspec.Struct):
    provider_summaries: dict[str, Summary]


class PlacementReader:
    def __init__(self, api: Service) -> None:
        self._api = api

    def _of(self, provider: str, key: str, kind: type[T]) -> T:
        return self._api.part(f"/resource_providers/{provider}/{key}", key, kind)

    def providers(self, **query: str) -> list[Listed]:
        path = f"/resource_providers?{urlencode(query)}"
        return self._api.ask("GET", path, _Providers).resource_providers

    def allocations(self, provider: str) -> dict[str, dict[str, int]]:
        """What each consumer holds, by class."""
        try:
            found = self._of(provider, "allocations", dict[str, Allocation])
        except NotFound:
            return {}
        return {consumer: found[consumer].resources for consumer in sorted(found)}

    def consumers(self, provider: str) -> tuple[str, ...]:
        return tuple(self.allocations(provider))

    def aggregates(self, provider: str) -> tuple[str, ...]:
        return tuple(sorted(self._of(provider, "aggregates", list[str])))

    def traits(self, provider: str) -> tuple[str, ...]:
        return tuple(sorted(self._of(provider, "traits", list[str])))

    def used(self, provider: str) -> dict[str, int]:
        return self._of(provider, "usages", dict[str, int])

    def stock(self, provider: str) -> dict[str, Stock]:
        return self._of(provider, "inventories", dict[str, Stock])

    def summaries(self, resources: str, **query: str) -> dict[str, Summary]:
        """Those of every tree that can give the resources."""
        path = f"/allocation_candidates?{urlencode({'resources': resources, **query})}"
        return self._api.ask("GET", path, _Candidates).provider_summaries

    def summaries_of(self, tree: Sequence[Listed]) -> dict[str, Summary]:
        """In one request, unless the host is full. One that was deleted meanwhile is left out."""
        found: dict[str, Summary] = {}
        for probe in PROBES if any(provider.parent_provider_uuid for provider in tree) else ():
            if found := self.summaries(f"{probe}:1", in_tree=tree[0].root_provider_uuid):
                break
        for provider in tree:
            if provider.uuid not in found and (summary := self._summary(provider.uuid)):
                found[provider.uuid] = summary
        return found

    def _summary(self, provider: str) -> Summary | None:
        try:
            used, stock, traits = self.used(provider), self.stock(provider), self.traits(provider)
        except NotFound:
            return None
        resources = {
            name: _Figures(int((s.total - s.reserved) * s.allocation_ratio), used.get(name, 0))
            for name, s in stock.items()
        }
        return Summary(resources, traits)


def with_totals(provider: Provider, stock: Mapping[str, Stock]) -> Provider:
    totals = {name: held.total for name, held in stock.items()}
    held = (replace(item, total=totals.get(item.resource_class)) for item in provider.inventories)
    return replace(provider, inventories=tuple(held))


@dataclass
class Children:
    """A root's own providers that Nova has made for GPUs, told apart by their names."""

    vfs: list[Provider] = field(default_factory=list)
    cards: list[Provider] = field(default_factory=list)  # Those of Nova's PCI tracker.
    misnamed: list[Provider] = field(default_factory=list)  # With another host's name.


def children(root: Listed, tree: Iterable[Listed], summaries: Mapping[str, Summary]) -> Children:
    found = Children()
    for child in tree:
        if child.parent_provider_uuid != root.uuid or not (summary := summaries.get(child.uuid)):
            continue
        if any(trait.startswith("OWNER_") and trait != "OWNER_NOVA" for trait in summary.traits):
            continue
        if address := provider_names.vf_in(root.name, child.name):
            group = found.vfs
        elif (address := provider_names.card_in(root.name, child.name)) and (
            PCI_TRACKER in summary.traits  # Cyborg gives its providers the same names.
        ):
            group = found.cards
        elif address := provider_names.vf_of_any_host(child.name):
            group = found.misnamed
        else:
            continue
        traits = tuple(sorted(summary.traits))
        group.append(
            Provider(child.uuid, child.name, address, summary.inventories, (), traits, None)
        )
    for group in (found.vfs, found.cards, found.misnamed):
        group.sort(key=lambda provider: provider.vf)
    return found
