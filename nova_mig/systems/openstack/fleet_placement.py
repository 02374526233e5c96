"""Every tree in Placement, in two requests where it can be done."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlencode

import msgspec

from nova_mig.model.channel import CardProvider
from nova_mig.model.cloud import Candidates, Node
from nova_mig.model.placement import Provider, Retired
from nova_mig.systems.openstack import placement_reader
from nova_mig.systems.openstack.card_providers import CardProviders, of_cards
from nova_mig.systems.openstack.http import Rejected, Service
from nova_mig.systems.openstack.placement_reader import (
    PROBES,
    Allocation,
    Listed,
    PlacementReader,
    Summary,
)
from nova_mig.systems.openstack.provider_names import parse_retired_name

_PARALLEL = 8
_MOST_CANDIDATES = 1000  # As many as Nova's scheduler takes.


class _Named(msgspec.Struct):
    name: str


class _Rooted(msgspec.Struct):
    root_provider_uuid: str


class _Answer(msgspec.Struct):
    allocation_requests: list[msgspec.Raw]
    provider_summaries: dict[str, _Rooted]


class FleetPlacement(PlacementReader):
    def __init__(self, api: Service, progress: Callable[[str], None]) -> None:
        super().__init__(api)
        self._progress, self.card_providers = progress, CardProviders(api)

    def able_to_give(self, resources: Mapping[str, int]) -> frozenset[str] | None:
        """Only Placement's own answer takes max_unit into account."""
        asked = ",".join(f"{name}:{amount}" for name, amount in resources.items())
        try:
            return frozenset(p.uuid for p in self.providers(resources=asked)) if asked else None
        except Rejected:  # It does not know one of those classes.
            return frozenset()

    def candidates(self, query: Mapping[str, str]) -> Candidates:
        path = f"/allocation_candidates?{urlencode({**query, 'limit': _MOST_CANDIDATES})}"
        try:
            body = self._api.ask("GET", path, _Answer)
        except Rejected as error:
            return Candidates(frozenset(), refusal=error.detail or str(error))
        roots = frozenset(
            summary.root_provider_uuid for summary in body.provider_summaries.values()
        )
        return Candidates(roots, len(body.allocation_requests) < _MOST_CANDIDATES)

    def with_totals(self, provider: Provider) -> Provider:
        return placement_reader.with_totals(provider, self.stock(provider.uuid))

    def everything(
        self, *, lone_roots: bool
    ) -> tuple[list[Node], list[Listed], list[CardProvider]]:
        """The trees, the providers whose names say that they are retired, and ours.

        A root with no child and no report, such as each of Ironic's nodes, has no GPU of ours.
        Unless lone_roots is set, it has only its name if the bulk answer leaves it out.
        """
        with ThreadPoolExecutor(1) as pool:
            summaries = pool.submit(self.summaries, f"{PROBES[0]}:1")
            listed = self.providers()
            own = of_cards(listed)
            card_providers = list(
                self.card_providers.from_summaries(
                    own, self.card_providers.in_bulk() if own else {}
                )
            )
        retired = [p for p in listed if not p.parent_provider_uuid and parse_retired_name(p.name)]
        trees = _by_root(listed)
        for provider in (*retired, *own):
            del trees[provider.uuid]
        known, reporting = summaries.result(), {provider.host for provider in card_providers}
        for root, *children in () if lone_roots else trees.values():
            if not children and root.name not in reporting:
                known.setdefault(root.uuid, Summary({}, ()))
        return self._nodes(list(trees.values()), known), retired, card_providers

    def some(self, roots: Iterable[str], *, is_quiet: bool = False) -> list[Node]:
        with ThreadPoolExecutor(_PARALLEL) as pool:
            trees = list(pool.map(lambda root: self.providers(in_tree=root), roots))
        return self._nodes(
            [t for tree in trees for t in _by_root(tree).values()], {}, is_quiet=is_quiet
        )

    def _nodes(
        self, trees: list[list[Listed]], summaries: dict[str, Summary], *, is_quiet: bool = False
    ) -> list[Node]:
        """The bulk request leaves out trees that are full, and silently any beyond a limit."""
        lacking = [tree for tree in trees if any(p.uuid not in summaries for p in tree)]
        with ThreadPoolExecutor(_PARALLEL) as pool:
            try:
                for number, found in enumerate(pool.map(self.summaries_of, lacking), 1):
                    summaries.update(found)
                    if number < len(lacking) and not is_quiet:
                        self._progress(f"Read {number} of {len(lacking)} trees one by one.")
            finally:
                pool.shutdown(cancel_futures=True)
        nodes = (_node(tree, summaries) for tree in trees if tree[0].uuid in summaries)
        return sorted(nodes, key=lambda node: node.name)

    def held_by(self, consumer: str) -> dict[str, dict[str, int]]:
        found = self._api.part(f"/allocations/{consumer}", "allocations", dict[str, Allocation])
        return {provider: held.resources for provider, held in found.items()}

    def retired(self, listed: Iterable[Listed]) -> Iterator[Retired]:
        for provider in listed:
            if parsed := parse_retired_name(provider.name):
                (vf, since, until), held = parsed, self.consumers(provider.uuid)
                yield Retired(provider.uuid, provider.name, vf, since, False, held, until)

    def classes(self) -> frozenset[str]:
        found = self._api.part("/resource_classes", "resource_classes", list[_Named])
        return frozenset(item.name for item in found)

    def custom_traits(self) -> frozenset[str]:
        return frozenset(self._api.part("/traits?name=startswith:CUSTOM_", "traits", list[str]))

    def usages(self, project: str) -> dict[str, int]:
        path = f"/usages?{urlencode({'project_id': project})}"
        return self._api.part(path, "usages", dict[str, int])

    def delete_provider(self, provider: str) -> None:
        self._api.request("DELETE", f"/resource_providers/{provider}")

    def delete_class(self, name: str) -> None:
        self._api.request("DELETE", f"/resource_classes/{quote(name)}")


def _by_root(listed: Iterable[Listed]) -> dict[str, list[Listed]]:
    """Each tree begins with its root."""
    trees: defaultdict[str, list[Listed]] = defaultdict(list)
    for provider in sorted(listed, key=lambda p: p.parent_provider_uuid is not None):
        trees[provider.root_provider_uuid].append(provider)
    return dict(trees)


def _node(tree: Sequence[Listed], summaries: dict[str, Summary]) -> Node:
    root, own = tree[0], placement_reader.children(tree[0], tree, summaries)
    vfs = {provider.uuid for provider in own.vfs}
    others = [summaries[p.uuid] for p in tree[1:] if p.uuid in summaries and p.uuid not in vfs]
    return Node(
        root.uuid,
        root.name,
        summaries[root.uuid].inventories,
        summaries[root.uuid].traits,
        tuple(own.vfs),
        frozenset(name for summary in others for name in summary.resources),
        frozenset(name for summary in others for name in summary.traits),
        tuple(own.cards),
        tuple(own.misnamed),
        tuple(p.uuid for p in sorted(tree[1:], key=lambda p: p.parent_provider_uuid == root.uuid)),
    )
