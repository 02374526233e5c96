"""Cards as Placement shows them: the providers of VFs that share a PCI bus."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from nova_mig.model.address import PciAddress
from nova_mig.model.cloud import Node
from nova_mig.model.labels import OUR_PREFIX
from nova_mig.model.placement import Provider
from nova_mig.rules.fleet.audit import specs
from nova_mig.rules.nova import pci

MOST_UNITS = 7  # MIG divides no card's compute further.
_PROFILE_TRAIT, _CARD_TRAIT = f"{OUR_PREFIX}PROFILE_", f"{OUR_PREFIX}CARD_"
_SHARE_TRAIT = re.compile(f"{OUR_PREFIX}SHARE_1_OF_([1-9][0-9]{{0,3}})")
_SIZE = re.compile(r"(\d+)g\.(\d+)gb")
_TIMES = {2: 4, 3: 2, 4: 2, 7: 1}  # By compute units: a card has at most so many times the memory.
_ROUNDING = 1.06  # Names round, as with four 1g.24gb on 94 GB. A slice too many adds an eighth.
Units = int | Fraction


@dataclass(frozen=True)
class FleetCard:
    address: PciAddress
    providers: tuple[Provider, ...]
    pci: bool = False  # Its one provider is that of Nova's PCI tracker.

    @functools.cached_property
    def profiles(self) -> dict[str, tuple[Units, str] | None]:
        """By class. The agent's traits beat the name, and speak for unlabelled siblings too."""
        found: dict[str, tuple[Units, str] | None] = {
            name: specs.profile_of_class(name) for p in self.providers for name in p.classes
        }
        for provider in self.providers:
            if own := _labelled(provider.traits):
                found.update(dict.fromkeys(provider.classes, own))
        return found

    def profile(self, provider: Provider) -> tuple[Units, str] | None:
        by_class = (self.profiles[name] for name in provider.classes)
        return _labelled(provider.traits) or next(by_class, None)

    @functools.cached_property
    def units(self) -> Units:
        """Of compute, over the providers whose profile is known."""
        return sum(found[0] * offer(p) for p in self.providers if (found := self.profile(p)))

    @functools.cached_property
    def surplus(self) -> str | None:
        """What the providers offer that the card cannot have."""
        if self.units > MOST_UNITS:
            return f"{float(self.units):.3g} compute units, and no card has more than {MOST_UNITS}"
        sizes = [
            (int(match[1]), int(match[2]), offer(p))
            for p in self.providers
            if (found := self.profile(p)) and (match := _SIZE.fullmatch(found[1]))
        ]
        bounds = [gb * _TIMES.get(units, 8) for units, gb, number in sizes if number]
        bounds += map(int, re.findall(r"(\d{1,4})GB", self.model or ""))
        total = sum(gb * number for _, gb, number in sizes)
        if bounds and total > min(bounds) * _ROUNDING:
            return f"{total} GB, and a card with such slices has at most {min(bounds)}"
        return None

    @property
    def unjudged(self) -> list[Provider]:
        return [p for p in self.providers if offer(p) and not self.profile(p)]

    @property
    def model(self) -> str | None:
        traits = (t for p in self.providers for t in p.traits if t.startswith(_CARD_TRAIT))
        return next((t.removeprefix(_CARD_TRAIT).replace("_", " ") for t in traits), None)

    def figures(self) -> tuple[Counter[str], Counter[str]]:
        """Advertised and used, by class."""
        advertised: Counter[str] = Counter()
        used: Counter[str] = Counter()
        for provider in self.providers:
            for held in provider.inventories:
                advertised[held.resource_class] += held.capacity
                used[held.resource_class] += held.used
        return advertised, used


@functools.lru_cache(1024)
def _labelled(traits: tuple[str, ...]) -> tuple[Units, str] | None:
    for share in filter(None, map(_SHARE_TRAIT.fullmatch, traits)):
        return Fraction(MOST_UNITS, int(share[1])), f"1/{share[1]}"
    found = (specs.profile_of_class(trait) for trait in traits if trait.startswith(_PROFILE_TRAIT))
    return next(found, None)


def offer(provider: Provider) -> int:
    return sum(max(held.capacity, held.used) for held in provider.inventories)


@functools.lru_cache(4096)
def _card_of(vf: PciAddress) -> PciAddress:
    return vf.first_on_bus


def of(node: Node) -> Iterator[FleetCard]:
    for address, providers in itertools.groupby(node.vfs, lambda p: _card_of(p.vf)):
        yield FleetCard(address, tuple(providers))
    for provider in node.pci:  # Only its class, or a report, tells that such a device is a GPU.
        reported = any(ours.card == provider.vf for ours in node.card_providers)
        if reported or any(_is_a_gpus(name, node) for name in provider.classes):
            yield FleetCard(provider.vf, (provider,), pci=True)


def _is_a_gpus(name: str, node: Node) -> bool:
    if by_ids := re.fullmatch("CUSTOM_PCI_([0-9A-F]{4})_[0-9A-F]{4}", name):
        return int(by_ids[1], 16) == pci.NVIDIA
    return name in node.aliased or specs.looks_like_gpu(name) or "GPU" in name or "NVIDIA" in name
