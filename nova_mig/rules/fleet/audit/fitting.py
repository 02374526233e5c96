"""How many servers of a flavor one host's providers can take."""

import functools
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

from nova_mig.model.channel import CardReport
from nova_mig.model.cloud import Cloud, Flavor, Node
from nova_mig.model.layout import Layout
from nova_mig.model.placement import Provider
from nova_mig.rules.fleet.audit import specs
from nova_mig.rules.fleet.audit.specs import Group
from nova_mig.rules.slices import solver


@dataclass(frozen=True)
class Need:
    """What one provider must give."""

    resources: dict[str, int]
    group: Group


def needs_of(cloud: Cloud, flavor: Flavor, classes: Container[str]) -> list[Need]:
    needs = []
    for group in (*specs.groups(flavor), *specs.alias_groups(flavor, cloud.aliases)):
        here = {name: n for name, n in group.resources.items() if name in classes and n}
        parts = [here] if group.suffix else [{name: n} for name, n in here.items()]
        needs += [Need(part, group) for part in parts if part]
    return needs


def _has_traits(node: Node, provider: Provider, group: Group) -> bool:
    """The group without a suffix takes CPU from the root, whose traits then count too."""
    traits = {*provider.traits, *(() if group.suffix else node.traits)}
    return group.required <= traits and not group.forbidden & traits


def sets(node: Node, needs: Sequence[Need], flavor: Flavor, *, traits: bool, free: bool) -> int:
    """How many servers the host's VFs can serve."""
    plain, isolates = specs.groups(flavor)[0], specs.group_policy(flavor) == "isolate"
    names = {name for need in needs for name in need.resources}
    own = set(node.traits)
    gpus = [
        provider
        for provider in (*node.vfs, *node.pci)
        if any(i.resource_class in names and (i.free or not free) for i in provider.inventories)
    ]
    apart = all(need.group.suffix for need in needs)
    if traits and (plain.forbidden & own or (apart and not plain.required <= own)):
        return 0
    left = {
        p.uuid: Counter(
            {i.resource_class: i.free if free else max(1, i.capacity) for i in p.inventories}
        )
        for p in gpus
    }
    suited = [[p for p in gpus if not traits or _has_traits(node, p, n.group)] for n in needs]
    if len(needs) == 1:
        amounts = needs[0].resources.items()
        return sum(min(left[p.uuid][name] // n for name, n in amounts) for p in suited[0])
    number = 0
    while needs:
        taken: set[str] = set()
        # The choosiest first, so that it does not lose its VF to one that could take any.
        for need, providers in sorted(zip(needs, suited, strict=True), key=lambda x: len(x[1])):
            alone = isolates and bool(need.group.suffix)
            able = (p.uuid for p in providers if Counter(need.resources) <= left[p.uuid])
            others = (uuid for uuid in able if not (alone and uuid in taken))
            if (chosen := max(others, key=lambda uuid: left[uuid].total(), default=None)) is None:
                return number
            left[chosen].subtract(need.resources)
            taken.update([chosen] if alone else [])
        number += 1
    return 0


def room(node: Node, name: str, amount: int, most: int) -> int:
    for held in node.inventories:
        if held.resource_class == name:
            return min(most, held.free // amount)
    return most if name == "DISK_GB" else 0  # A shared provider may have the disk.


@functools.lru_cache(20_000)
def most_slices(report: CardReport, fixed: Layout, resource_class: str) -> int:
    """How many of the class fit in the space beside those slices."""
    keys = {o.profile_id for o in report.offers if o.resource_class == resource_class}
    best = 0
    for profile in (profile for profile in report.profiles if profile.id in keys):
        used, number = solver.mask(fixed), 0
        for place in profile.places:
            if not place.mask & used:
                used, number = used | place.mask, number + 1
        most = min(
            profile.max_count, sum(o.vfs for o in report.offers if o.profile_id == profile.id)
        )
        best = max(best, min(number, most - solver.counts(fixed)[profile.id]))
    return best
