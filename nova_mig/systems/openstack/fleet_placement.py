"""Every tree in Placement, in two requests where it can be done."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

import msgspec

from nova_mig.model.cloud import Node
from nova_mig.model.placement import Inventory, Provider, Retired
from nova_mig.systems.openstack.cloud_api import CloudApi, Missing
from nova_mig.systems.openstack.placement import (
    PROBES,
    capacity_of,
    card_in,
    parse_retired_name,
    vf_in,
    vf_of_any_host,
)

_PARALLEL = 8


class Listed(msgspec.Struct):
    uuid: str
    name: str
    root_provider_uuid: str
    parent_provider_uuid: str | None = None


class _Figures(msgspec.Struct):
    capacity: int
    used: int


class _Summary(msgspec.Struct):
    resources: dict[str, _Figures]
    traits: tuple[str, ...]


class _Providers(msgspec.Struct):
    resource_providers: list[Listed]


class _Candidates(msgspec.Struct):
    provider_summaries: dict[str, _Summary]


class FleetPlacement:
    def __init__(self, api: CloudApi, progress: Callable[[str], None]) -> None:
        self._api, self._progress = api, progress

    def part(self, path: str, key: str) -> Any:
        return self._api.part("placement", path, key, object)

    def providers(self, **query: str) -> list[Listed]:
        path = f"/resource_providers?{urlencode(query)}"
        return self._api.get("placement", path, _Providers).resource_providers

    def _summaries(self, probe: str, **query: str) -> dict[str, _Summary]:
        path = f"/allocation_candidates?{urlencode({'resources': f'{probe}:1', **query})}"
        return self._api.get("placement", path, _Candidates).provider_summaries

    def able_to_give(self, resources: Mapping[str, int]) -> set[str] | None:
        """Only Placement's own answer takes max_unit into account."""
        asked = ",".join(f"{name}:{amount}" for name, amount in resources.items())
        return set(self._summaries("", resources=asked)) if asked else None

    def with_totals(self, provider: Provider) -> Provider:
        held = self.part(f"/resource_providers/{provider.uuid}/inventories", "inventories")
        totals = (
            replace(item, total=held.get(item.resource_class, {}).get("total"))
            for item in provider.inventories
        )
        return replace(provider, inventories=tuple(totals))

    def everything(self) -> tuple[list[Node], list[Listed]]:
        """The trees, and the detached providers whose names say that they are retired."""
        with ThreadPoolExecutor(1) as pool:
            summaries = pool.submit(self._summaries, PROBES[0])
            listed = self.providers()
        retired = [p for p in listed if not p.parent_provider_uuid and parse_retired_name(p.name)]
        trees = _by_root(listed)
        for provider in retired:
            del trees[provider.uuid]
        return self._nodes(list(trees.values()), summaries.result()), retired

    def some(self, roots: Iterable[str]) -> list[Node]:
        with ThreadPoolExecutor(_PARALLEL) as pool:
            trees = list(pool.map(lambda root: self.providers(in_tree=root), roots))
        return self._nodes([t for tree in trees for t in _by_root(tree).values()], {})

    def _nodes(self, trees: list[list[Listed]], summaries: dict[str, _Summary]) -> list[Node]:
        """The bulk request leaves out trees that are full, and silently any beyond a limit."""
        lacking = [tree for tree in trees if any(p.uuid not in summaries for p in tree)]
        with ThreadPoolExecutor(_PARALLEL) as pool:
            try:
                for number, found in enumerate(pool.map(self._tree, lacking), 1):
                    summaries.update(found)
                    self._progress(f"Read {number} of {len(lacking)} trees one by one.")
            finally:
                pool.shutdown(cancel_futures=True)
        nodes = (_node(tree, summaries) for tree in trees if tree[0].uuid in summaries)
        return sorted(nodes, key=lambda node: node.name)

    def _tree(self, tree: Sequence[Listed]) -> dict[str, _Summary]:
        found: dict[str, _Summary] = {}
        for probe in PROBES if len(tree) > 1 else ():
            if found := self._summaries(probe, in_tree=tree[0].uuid):
                break
        for provider in tree:
            if provider.uuid not in found and (summary := self._one(provider.uuid)):
                found[provider.uuid] = summary
        return found

    def _one(self, uuid: str) -> _Summary | None:
        try:
            used, held, traits = (
                self.part(f"/resource_providers/{uuid}/{key}", key)
                for key in ("usages", "inventories", "traits")
            )
        except Missing:  # Deleted since it was listed.
            return None
        resources = {name: _Figures(capacity_of(i), used.get(name, 0)) for name, i in held.items()}
        return _Summary(resources, tuple(traits))

    def consumers(self, uuid: str) -> tuple[str, ...]:
        try:
            return tuple(
                sorted(self.part(f"/resource_providers/{uuid}/allocations", "allocations"))
            )
        except Missing:
            return ()

    def held_by(self, consumer: str) -> dict[str, dict[str, int]]:
        found = self.part(f"/allocations/{consumer}", "allocations")
        return {provider: held["resources"] for provider, held in found.items()}

    def retired(self, listed: Iterable[Listed]) -> Iterator[Retired]:
        for provider in listed:
            if parsed := parse_retired_name(provider.name):
                yield Retired(
                    provider.uuid, provider.name, *parsed, False, self.consumers(provider.uuid)
                )

    def classes(self) -> frozenset[str]:
        return frozenset(
            item["name"] for item in self.part("/resource_classes", "resource_classes")
        )

    def custom_traits(self) -> frozenset[str]:
        return frozenset(self.part("/traits?name=startswith:CUSTOM_", "traits"))

    def usages(self, project: str) -> dict[str, int]:
        return dict(self.part(f"/usages?{urlencode({'project_id': project})}", "usages"))


def _by_root(listed: Iterable[Listed]) -> dict[str, list[Listed]]:
    """Each tree begins with its root."""
    trees: defaultdict[str, list[Listed]] = defaultdict(list)
    for provider in sorted(listed, key=lambda p: p.parent_provider_uuid is not None):
        trees[provider.root_provider_uuid].append(provider)
    return dict(trees)


def _inventories(summary: _Summary) -> tuple[Inventory, ...]:
    return tuple(Inventory(n, f.capacity, f.used, None) for n, f in summary.resources.items())


def _node(tree: Sequence[Listed], summaries: dict[str, _Summary]) -> Node:
    root, vfs, pci, misnamed, others = tree[0], [], [], [], []
    for child in tree[1:]:
        if summary := summaries.get(child.uuid):
            own = child.parent_provider_uuid == root.uuid
            rest = (_inventories(summary), (), summary.traits, None)
            if own and (vf := vf_in(root.name, child.name)):
                vfs.append(Provider(child.uuid, child.name, vf, *rest))
                continue
            others.append(summary)
            if own and (card := card_in(root.name, child.name)):
                pci.append(Provider(child.uuid, child.name, card, *rest))
            elif own and (vf := vf_of_any_host(child.name)):
                misnamed.append(Provider(child.uuid, child.name, vf, *rest))
    return Node(
        root.uuid,
        root.name,
        _inventories(summaries[root.uuid]),
        summaries[root.uuid].traits,
        tuple(sorted(vfs, key=lambda provider: provider.vf)),
        frozenset(name for summary in others for name in summary.resources),
        frozenset(name for summary in others for name in summary.traits),
        tuple(sorted(pci, key=lambda provider: provider.vf)),
        tuple(misnamed),
    )
