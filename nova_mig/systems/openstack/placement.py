"""This host's providers in Placement: reading them in bulk, and the few writes that we make."""

import contextlib
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import tenacity

from nova_mig.errors import StalePlan, Unavailable
from nova_mig.model.address import PciAddress
from nova_mig.model.channel import CardProvider
from nova_mig.model.placement import Provider, Retired, Tree
from nova_mig.systems.openstack.card_providers import CardProviders, of_cards
from nova_mig.systems.openstack.placement_api import PlacementApi
from nova_mig.systems.openstack.placement_reader import (
    PCI_TRACKER,
    Inventories,
    Listed,
    PlacementReader,
    Stock,
    Written,
    children,
    with_totals,
)
from nova_mig.systems.openstack.provider_names import parse_retired_name, retired_aggregate

T = TypeVar("T")
_PAUSES = (0, 0.5, 1, 2)


@dataclass(frozen=True)
class Record:
    """One provider in full, as read just before a change."""

    uuid: str
    generation: int
    inventories: dict[str, dict[str, Any]]  # Whole, since a PUT resets each field that it omits.
    consumers: tuple[str, ...]
    traits: tuple[str, ...]
    aggregates: tuple[str, ...]

    def __str__(self) -> str:
        offers = [
            f"{name} total={fields['total']} reserved={fields['reserved']}"
            for name, fields in self.inventories.items()
        ]
        parts = {"inventory": offers, "traits": self.traits, "aggregates": self.aggregates}
        return "; ".join(f"{name} {', '.join(items) or 'none'}" for name, items in parts.items())


class Detail(NamedTuple):
    """Where a tree is read beyond its summaries."""

    need_total: Collection[PciAddress | None] = ()
    cards: Collection[PciAddress] = ()  # Nova may pass their VFs through. They cost one request.


class Placement(PlacementReader):
    def __init__(self, api: PlacementApi) -> None:
        super().__init__(api)
        self.close, self.card_providers = api.close, CardProviders(api)
        self._last_card_providers: tuple[CardProvider, ...] = ()
        self._cache: dict[tuple[object, ...], Any] = {}
        self._recent: dict[tuple[object, ...], Any] = {}

    def _cached(self, listed: Listed, read: Callable[[str], T], used: int = 0) -> T:
        """Each write and each claim raises the generation, and a release lowers the use."""
        key = (listed.uuid, listed.generation, read.__name__, used)
        if key not in self._cache:
            self._cache[key] = read(listed.uuid)
        found: T = self._cache[key]
        self._recent[key] = found
        return found

    def find_root(self, name: str) -> str:
        for found in self.providers(name=name):
            return found.uuid
        raise Unavailable(
            f"Placement has no provider named {name}. Start nova-compute once, or check the "
            "region in [placement]."
        )

    def tree(
        self,
        root: str,
        detail: Callable[[], Detail] = Detail,
        *,
        aggregates: bool = False,
        ram_ratio: bool = False,
    ) -> Tree:
        """Three requests, and more only for what is retired or has changed since the last time.

        detail is called only after the second, so that it can be found out meanwhile.
        """

        def read() -> Tree:
            self._recent = {}
            listed = {found.uuid: found for found in self.providers(in_tree=root)}
            if root not in listed:
                raise Unavailable(
                    f"Placement has no provider {root}, which Nova's compute_id file names. "
                    "Start nova-compute once, or check the region in [placement]."
                )
            name = listed[root].name
            tree = [found for found in listed.values() if found.parent_provider_uuid == root]
            summaries = self.summaries_of(tree)
            own, (need_total, cards) = children(listed[root], tree, summaries), detail()
            ours = [provider for provider in own.cards if provider.vf in cards]
            # On a card without VFs, a fence beside servers shows only in the total.
            fenced = (
                p
                for p in (*own.vfs, *own.misnamed)
                if p.vf in need_total and (p.fenced or p.vf == p.vf.first_on_bus)
            )
            sized = {provider.uuid for provider in (*ours, *fenced)}
            vfs, pci, misnamed = (
                tuple(self._in_full(p, listed[p.uuid], p.uuid in sized, aggregates) for p in group)
                for group in (own.vfs, ours, own.misnamed)
            )
            ram = self._cached(listed[root], self.stock).get("MEMORY_MB") if ram_ratio else None
            ratio = ram.allocation_ratio if ram else None
            self._cache = self._recent
            claims = self.consumers(root) if cards else ()
            has_pci = any(PCI_TRACKER in s.traits for s in summaries.values())
            detached = self.providers(member_of=retired_aggregate(name))
            retired, card_providers = (
                tuple(self._retired(detached)),
                self._card_providers(name, of_cards(detached)),
            )
            return Tree(
                root, name, vfs, retired, ratio, pci, claims, misnamed, has_pci, card_providers
            )

        return _steadily(read)

    def _in_full(
        self, provider: Provider, listed: Listed, totals: bool, aggregates: bool
    ) -> Provider:
        """With what a summary does not tell."""
        if totals:
            provider = with_totals(provider, self._cached(listed, self.stock))
        if used := provider.used:
            held = self._cached(listed, self.allocations, used)
            sizes = ((consumer, max(classes.values())) for consumer, classes in held.items())
            amounts = tuple((consumer, size) for consumer, size in sizes if size > 1)
            provider = replace(provider, consumers=tuple(held), amounts=amounts)
        if aggregates:
            provider = replace(provider, aggregates=self._cached(listed, self.aggregates))
        return provider

    def _card_providers(self, host: str, listed: list[Listed]) -> tuple[CardProvider, ...]:
        """A wish raises the generation, so a pass that finds none new costs no request."""
        generations = {found.uuid: found.generation for found in listed}
        if generations != {
            provider.uuid: provider.generation for provider in self._last_card_providers
        }:
            summaries = (
                self.card_providers.in_bulk(member_of=retired_aggregate(host)) if listed else {}
            )
            self._last_card_providers = tuple(self.card_providers.from_summaries(listed, summaries))
        return self._last_card_providers

    def _retired(self, detached: list[Listed]) -> Iterator[Retired]:
        for found in detached:
            parsed = parse_retired_name(found.name)
            if parsed and not found.parent_provider_uuid:
                usages = self.used(found.uuid)
                consumers = self.consumers(found.uuid) if any(usages.values()) else ()
                vf, since, until = parsed
                yield Retired(found.uuid, found.name, vf, since, bool(usages), consumers, until)

    def record(self, provider: str) -> Record:
        """The generation is read first, so that a claim after it makes the write fail."""
        body = self._api.ask("GET", f"/resource_providers/{provider}/inventories", Inventories)
        self._api.convert(body.inventories, dict[str, Stock])  # Only to refuse an odd answer.
        return Record(
            uuid=provider,
            generation=body.resource_provider_generation,
            inventories=body.inventories,
            traits=self.traits(provider),
            aggregates=self.aggregates(provider),
            consumers=self.consumers(provider),
        )

    def _put(self, record: Record, part: str, value: object) -> int:
        body = {"resource_provider_generation": record.generation, part: value}
        path = f"/resource_providers/{record.uuid}/{part}"
        return self._api.ask("PUT", path, Written, body).resource_provider_generation

    def set_inventories(self, record: Record, inventories: dict[str, dict[str, Any]]) -> Record:
        generation = self._put(record, "inventories", inventories)
        return replace(record, generation=generation, inventories=inventories)

    def set_aggregates(self, record: Record, aggregates: tuple[str, ...]) -> Record:
        generation = self._put(record, "aggregates", aggregates)
        return replace(record, generation=generation, aggregates=aggregates)

    def set_traits(self, record: Record, traits: tuple[str, ...]) -> Record:
        for name in sorted(set(traits) - set(record.traits)):
            if name.startswith("CUSTOM_"):  # Placement has the others, and refuses to make them.
                self._api.request("PUT", f"/traits/{name}")
        return replace(record, generation=self._put(record, "traits", traits), traits=traits)

    def parent(self, provider: str) -> str | None:
        return self._api.ask("GET", f"/resource_providers/{provider}", Listed).parent_provider_uuid

    def move(self, provider: str, name: str, parent: str | None) -> None:
        body = {"name": name, "parent_provider_uuid": parent}
        self._api.request("PUT", f"/resource_providers/{provider}", body)

    def try_writes(self) -> None:
        """Raises if policy forbids one. Placement checks that first, and no provider is nil."""
        nobody = f"/resource_providers/{uuid.UUID(int=0)}"
        for path in ("", "/inventories", "/aggregates", "/traits", None):
            with contextlib.suppress(StalePlan):
                if path is None:
                    self._api.request("DELETE", nobody)
                else:
                    body = {"resource_provider_generation": 0, "traits": []}
                    self._api.request("PUT", nobody + path, body)

    def delete(self, provider: str) -> None:
        self._api.request("DELETE", f"/resource_providers/{provider}")


def _steadily(read: Callable[[], Tree]) -> Tree:
    """Starts again when Nova deletes a provider between two of our requests.

    One of its updates can delete dozens in a row, so the later attempts wait for that.
    """
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(StalePlan),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _PAUSES)),
        stop=tenacity.stop_after_attempt(len(_PAUSES) + 1),
        reraise=True,
    )
    try:
        return retrying(read)
    except StalePlan:
        raise Unavailable(
            "the host's providers keep changing while they are read. Try again."
        ) from None
