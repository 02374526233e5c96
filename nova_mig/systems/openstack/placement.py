"""This host's providers in Placement: reading them in bulk, and the few writes that we make."""

import calendar
import contextlib
import functools
import re
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import tenacity

from nova_mig.errors import Moved, Unavailable
from nova_mig.model.address import PciAddress
from nova_mig.model.placement import Inventory, Provider, Retired, Tree

if TYPE_CHECKING:  # The admin's commands share the names here, and need no nova.conf.
    from nova_mig.systems.openstack.placement_api import PlacementApi

_RETIRED = re.compile(r"nova-mig-retired:(\d{8}T\d{6}Z):.*_(pci_[0-9a-f_]+)")
_TIME = "%Y%m%dT%H%M%SZ"
_MAX_NAME = 200
_PAUSES = (0, 0.5, 1, 2)
# One of these has room on nearly every host, and any match brings the whole tree's summaries.
PROBES = ("MEMORY_MB", "VCPU", "PCPU", "DISK_GB")


@functools.lru_cache(4096)
def _vf(suffix: str) -> PciAddress | None:
    vf = PciAddress.from_libvirt(suffix)
    return vf if vf and vf.libvirt_name == suffix else None


def vf_in(host: str, name: str) -> PciAddress | None:
    """If this is what Nova calls the provider of an mdev parent."""
    return _vf(name[len(host) + 1 :]) if name.startswith(f"{host}_") else None


def vf_of_any_host(name: str) -> PciAddress | None:
    """If Nova would call a provider so on a host of whatever name."""
    host, found, address = name.rpartition("_pci_")
    return _vf(f"pci_{address}") if host and found else None


def card_in(host: str, name: str) -> PciAddress | None:
    """If this is what Nova's PCI tracker calls the provider of a card."""
    card = PciAddress.parse(name[len(host) + 1 :])
    return card if card and name == f"{host}_{card.upper()}" else None


def capacity_of(inventory: dict[str, Any]) -> int:
    return int((inventory["total"] - inventory["reserved"]) * inventory["allocation_ratio"])


def retired_name(host: str, vf: PciAddress, now: float) -> str:
    head, tail = f"nova-mig-retired:{time.strftime(_TIME, time.gmtime(now))}:", vf.libvirt_name
    return f"{head}{host[: _MAX_NAME - len(head) - len(tail) - 1]}_{tail}"


def parse_retired_name(name: str) -> tuple[PciAddress, float] | None:
    match = _RETIRED.fullmatch(name)
    if not match or not (vf := PciAddress.from_libvirt(match[2])):
        return None
    try:
        return vf, calendar.timegm(time.strptime(match[1], _TIME))
    except ValueError:
        return None


def retired_aggregate(host: str) -> str:
    """Placement cannot search names, so a host finds its retired providers by an aggregate."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"nova-mig:retired:{host}"))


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


class Placement:
    def __init__(self, api: "PlacementApi") -> None:
        self._api = api
        self._cache: dict[tuple[object, ...], Any] = {}
        self._used: dict[tuple[object, ...], Any] = {}

    def close(self) -> None:
        self._api.close()

    def _get(self, provider: str, part: str) -> Any:
        return self._api.request("GET", f"/resource_providers/{provider}/{part}")[part]

    def _cached(self, listed: Any, part: str, used: int = 0) -> Any:
        """Each write and each claim raises the generation, and a release lowers the use."""
        key = (listed["uuid"], listed["generation"], part, used)
        if key not in self._cache:
            self._cache[key] = self._get(listed["uuid"], part)
        self._used[key] = self._cache[key]
        return self._cache[key]

    def _list(self, query: str) -> list[Any]:
        return list(self._api.request("GET", f"/resource_providers?{query}")["resource_providers"])

    def consumers(self, provider: str) -> tuple[str, ...]:
        return tuple(sorted(self._get(provider, "allocations")))

    def find_root(self, name: str) -> str:
        for found in self._list(urlencode({"name": name})):
            return str(found["uuid"])
        raise Unavailable(
            f"Placement has no provider named {name}. Start nova-compute once, or check the "
            "region in [placement]."
        )

    def tree(
        self,
        root: str,
        need_total: Collection[PciAddress | None] = (),
        *,
        aggregates: bool = False,
        ram_ratio: bool = False,
        cards: Collection[PciAddress] = (),
    ) -> Tree:
        """Three requests, and more only for what is retired or has changed since the last time.

        Takes the cards whose VFs Nova may pass through, which cost one more in all.
        """

        def read() -> Tree:
            self._used = {}
            listed = {found["uuid"]: found for found in self._list(f"in_tree={root}")}
            if root not in listed:
                raise Unavailable(
                    f"Placement has no provider {root}, which Nova's compute_id file names. "
                    "Start nova-compute once, or check the region in [placement]."
                )
            name = listed[root]["name"]
            providers = self._providers(root, name, list(listed.values()), need_total, cards)
            if aggregates:
                providers = (
                    replace(p, aggregates=tuple(sorted(self._cached(listed[p.uuid], "aggregates"))))
                    for p in providers
                )
            ordered = sorted(providers, key=lambda provider: provider.vf)
            vfs = tuple(p for p in ordered if vf_in(name, p.name))
            pci = tuple(p for p in ordered if card_in(name, p.name))
            misnamed = tuple(p for p in ordered if not (vf_in(name, p.name) or p in pci))
            held = self._cached(listed[root], "inventories") if ram_ratio else {}
            ratio = held.get("MEMORY_MB", {}).get("allocation_ratio")
            self._cache = self._used
            claims = self.consumers(root) if cards else ()
            return Tree(root, name, vfs, tuple(self._retired(name)), ratio, pci, claims, misnamed)

        return _steadily(read)

    def _summaries(self, root: str) -> dict[str, Any]:
        for probe in PROBES:
            path = f"/allocation_candidates?resources={probe}:1&in_tree={root}"
            if summaries := self._api.request("GET", path)["provider_summaries"]:
                return dict(summaries)
        return {}

    def _summary(self, provider: str) -> dict[str, Any]:
        """What the bulk request would have said, had the host not been full."""
        used = self._get(provider, "usages")
        resources = {
            name: {"capacity": capacity_of(held), "used": used.get(name, 0)}
            for name, held in self._get(provider, "inventories").items()
        }
        return {"resources": resources, "traits": self._get(provider, "traits")}

    def _providers(
        self,
        root: str,
        host: str,
        listed: list[Any],
        need_total: Collection[PciAddress | None],
        cards: Collection[PciAddress],
    ) -> Iterator[Provider]:
        summaries = self._summaries(root)
        for found in listed:
            name, key = found["name"], found["uuid"]
            vf = vf_of_any_host(name) or (card if (card := card_in(host, name)) in cards else None)
            if not vf or found["parent_provider_uuid"] != root:
                continue
            summary = summaries.get(key) or self._summary(key)
            resources = sorted(summary["resources"].items())
            fenced = resources and not any(figures["capacity"] for _, figures in resources)
            full = self._cached(found, "inventories") if fenced and vf in need_total else {}
            used = sum(figures["used"] for _, figures in resources)
            yield Provider(
                uuid=key,
                name=name,
                vf=vf,
                inventories=tuple(
                    Inventory(rc, n["capacity"], n["used"], full.get(rc, {}).get("total"))
                    for rc, n in resources
                ),
                consumers=tuple(sorted(self._cached(found, "allocations", used))) if used else (),
                traits=tuple(sorted(summary["traits"])),
                aggregates=None,
            )

    def _retired(self, host: str) -> Iterator[Retired]:
        for found in self._list(f"member_of={retired_aggregate(host)}"):
            parsed = parse_retired_name(found["name"])
            if parsed and not found["parent_provider_uuid"]:
                usages = self._get(found["uuid"], "usages")
                consumers = self.consumers(found["uuid"]) if any(usages.values()) else ()
                yield Retired(found["uuid"], found["name"], *parsed, bool(usages), consumers)

    def record(self, provider: str) -> Record:
        """The generation is read first, so that a claim after it makes the write fail."""
        body = self._api.request("GET", f"/resource_providers/{provider}/inventories")
        return Record(
            uuid=provider,
            generation=body["resource_provider_generation"],
            inventories=body["inventories"],
            traits=tuple(sorted(self._get(provider, "traits"))),
            aggregates=tuple(sorted(self._get(provider, "aggregates"))),
            consumers=self.consumers(provider),
        )

    def _put(self, record: Record, part: str, value: object) -> int:
        body = {"resource_provider_generation": record.generation, part: value}
        reply = self._api.request("PUT", f"/resource_providers/{record.uuid}/{part}", body)
        return int(reply["resource_provider_generation"])

    def set_inventories(self, record: Record, inventories: dict[str, dict[str, Any]]) -> Record:
        generation = self._put(record, "inventories", inventories)
        return replace(record, generation=generation, inventories=inventories)

    def set_aggregates(self, record: Record, aggregates: tuple[str, ...]) -> Record:
        generation = self._put(record, "aggregates", aggregates)
        return replace(record, generation=generation, aggregates=aggregates)

    def set_traits(self, record: Record, traits: tuple[str, ...]) -> Record:
        for name in sorted(set(traits) - set(record.traits)):
            self._api.request("PUT", f"/traits/{name}")
        return replace(record, generation=self._put(record, "traits", traits), traits=traits)

    def parent(self, provider: str) -> str | None:
        found = self._api.request("GET", f"/resource_providers/{provider}")
        return found["parent_provider_uuid"] or None

    def move(self, provider: str, name: str, parent: str | None) -> None:
        body = {"name": name, "parent_provider_uuid": parent}
        self._api.request("PUT", f"/resource_providers/{provider}", body)

    def try_writes(self) -> None:
        """Raises if policy forbids one. Placement checks that first, and no provider is nil."""
        nobody = f"/resource_providers/{uuid.UUID(int=0)}"
        for path in ("", "/inventories", "/aggregates", "/traits", None):
            with contextlib.suppress(Moved):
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
        retry=tenacity.retry_if_exception_type(Moved),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _PAUSES)),
        stop=tenacity.stop_after_attempt(len(_PAUSES) + 1),
        reraise=True,
    )
    try:
        return retrying(read)
    except TypeError:
        raise Unavailable("Placement's answer has fields of the wrong type. See its log.") from None
    except Moved:
        raise Unavailable(
            "the host's providers keep changing while they are read. Try again."
        ) from None
