"""The providers of our own through which agents and admins speak."""

import contextlib
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import HEARTBEAT, CardProvider
from nova_mig.systems.openstack import provider_names
from nova_mig.systems.openstack.http import Conflict, Rejected, Service
from nova_mig.systems.openstack.placement_reader import (
    Inventories,
    Listed,
    PlacementReader,
    Stock,
    Summary,
    Written,
)


def of_cards(listed: Iterable[Listed]) -> list[Listed]:
    return [
        p
        for p in listed
        if not p.parent_provider_uuid and provider_names.parse_card_provider_name(p.name)
    ]


class CardProviders(PlacementReader):
    """Each write bears the generation that was read, so it fails if another has come between."""

    def __init__(self, api: Service) -> None:
        super().__init__(api)
        self._known: set[str] = set()  # The classes and traits that exist.

    def in_bulk(self, **query: str) -> dict[str, Summary]:
        try:
            return self.summaries(f"{HEARTBEAT}:1", **query)
        except Rejected:  # No agent has made the class yet.
            return {}

    def from_summaries(
        self, listed: Iterable[Listed], summaries: Mapping[str, Summary]
    ) -> Iterator[CardProvider]:
        """The list must be the older of the two. What the bulk answer lacks is read singly."""
        for provider in listed:
            summary = summaries.get(provider.uuid) or self._summary(provider.uuid)
            if summary and (named := provider_names.parse_card_provider_name(provider.name)):
                numbers = {name: held.capacity for name, held in summary.resources.items()}
                traits = tuple(sorted(summary.traits))
                yield CardProvider(provider.uuid, *named, provider.generation, numbers, traits)

    def again(self, provider: CardProvider) -> CardProvider:
        path = f"/resource_providers/{provider.uuid}/inventories"
        body = self._api.ask("GET", path, Inventories)
        stock = self._api.convert(body.inventories, dict[str, Stock])
        numbers = {name: held.total for name, held in stock.items()}
        generation = body.resource_provider_generation
        return replace(
            provider, generation=generation, numbers=numbers, traits=self.traits(provider.uuid)
        )

    def have_changed(self, own: Sequence[CardProvider]) -> bool:
        """Takes those of one host."""
        listed = self.providers(member_of=provider_names.retired_aggregate(own[0].host))
        now = {provider.uuid: provider.generation for provider in listed}
        return any(now.get(p.uuid, p.generation) != p.generation for p in own)

    def create(self, host: str, card: PciAddress) -> CardProvider:
        name = provider_names.card_provider_name(host, card)
        key = str(uuid.uuid5(uuid.NAMESPACE_URL, name))
        with contextlib.suppress(Conflict):  # A run that was cut short has made it.
            self._api.request("POST", "/resource_providers", {"name": name, "uuid": key})
        provider = self.again(CardProvider(key, host, card, 0, {}, ()))
        return self._put(provider, "aggregates", [provider_names.retired_aggregate(host)])

    def set_numbers(self, provider: CardProvider, numbers: dict[str, int]) -> CardProvider:
        self.define("resource_classes", numbers.keys() - provider.numbers.keys())
        inventories = {name: {"total": number} for name, number in numbers.items()}
        return replace(self._put(provider, "inventories", inventories), numbers=numbers)

    def set_traits(self, provider: CardProvider, traits: tuple[str, ...]) -> CardProvider:
        self.define("traits", set(traits) - set(provider.traits))
        return replace(self._put(provider, "traits", traits), traits=traits)

    def delete(self, provider: CardProvider) -> None:
        self._api.request("DELETE", f"/resource_providers/{provider.uuid}")

    def define(self, kind: str, names: Iterable[str]) -> None:
        for name in sorted(set(names) - self._known):
            self._api.request("PUT", f"/{kind}/{name}")
            self._known.add(name)

    def _put(self, provider: CardProvider, part: str, value: object) -> CardProvider:
        path = f"/resource_providers/{provider.uuid}/{part}"
        body = {"resource_provider_generation": provider.generation, part: value}
        try:
            reply = self._api.ask("PUT", path, Written, body)
        except Rejected:  # Someone has deleted a name that was not in use.
            self._known.clear()
            raise
        return replace(provider, generation=reply.resource_provider_generation)
