"""The class of compute units, by which one quota covers every size."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from nova_mig.model.channel import CardReport, Mark
from nova_mig.model.cloud import Cloud, Flavor
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.host import Unchecked
from nova_mig.model.nova import UNITS_CLASS
from nova_mig.rules.fleet.audit import cards, specs
from nova_mig.rules.fleet.audit.hosts import on_host
from nova_mig.rules.words import some


def by_class(cloud: Cloud, reports: Iterable[CardReport]) -> dict[str, int]:
    """For each class that stands for whole MIG slices of one size."""
    found: defaultdict[str, set[int]] = defaultdict(set)
    for report in set(reports):
        units = {profile.id: profile.compute_units for profile in report.profiles}
        for offer in report.offers:
            is_whole = offer.profile_id in units and Mark.SHARED not in report.marks
            found[offer.resource_class].add(units[offer.profile_id or 0] if is_whole else 0)
    for name in (specs.vf_classes(cloud) | specs.pci_classes(cloud)) - found.keys():
        found[name].add((specs.profile_of_class(name) or (0,))[0])
    return {name: min(sizes) for name, sizes in found.items() if len(sizes) == 1 and min(sizes)}


def of_hosts(cloud: Cloud) -> dict[str, int]:
    """The capacity of those that have the class."""
    own = (
        (n.name, i) for n in cloud.nodes for i in n.inventories if i.resource_class == UNITS_CLASS
    )
    return {name: held.capacity for name, held in own}


def check(
    cloud: Cloud, reports: Sequence[tuple[str, CardReport]]
) -> Iterator[tuple[str | None, Finding]]:
    """Takes each host's reports. Nothing is wrong in a cloud that does not use the class."""
    have, flavors = of_hosts(cloud), cloud.flavors or ()
    if not (have or any(specs.asked(flavor)[UNITS_CLASS] for flavor in flavors)):
        return
    sizes = by_class(cloud, (report for _, report in reports))
    for flavor in flavors:
        yield from ((None, found) for found in _flavor(cloud, flavor, sizes))
    needed = Counter[str]()
    for host, report in reports:
        if any(offer.resource_class in sizes for offer in report.offers):
            needed[host] += max(profile.compute_units for profile in report.profiles)
    for node in (node for node in cloud.nodes if node.name not in needed):
        own = (p for card in cards.of(node) if not card.surplus for p in card.providers)
        needed[node.name] = sum(
            sizes.get(i.resource_class, 0) * i.capacity for p in own for i in p.inventories
        )
    for host in (host for host in needed if have.get(host, 0) < needed[host]):
        yield (
            host,
            Finding(
                "units-missing",
                Severity.ERROR,
                host,
                f"Its cards have {needed[host]} compute units, but it offers {have.get(host, 0)} "
                f"{UNITS_CLASS}. Flavors that ask for that cannot have the rest.",
                "If this succeeds, put its output in /etc/nova/provider_config/units.yaml there, "
                "and restart nova-compute: "
                f"{on_host(host, 'config generate --provider-yaml')}",
            ),
        )


def unchecked(cloud: Cloud, reports: Sequence[tuple[str, CardReport]]) -> Iterator[Unchecked]:
    """No API tells what an alias stands for, and it may be a slice."""
    names = [flavor.name for flavor in cloud.flavors or () if specs.aliases(flavor)]
    if cloud.aliases is not None or not (names and of_hosts(cloud)):
        return
    if specs.pci_classes(cloud) & by_class(cloud, (report for _, report in reports)).keys():
        yield Unchecked(
            f"the compute units of {some(names, 5)}",
            "an alias may stand for a slice. Add --aliases, with the controller's nova.conf.",
        )


def _flavor(cloud: Cloud, flavor: Flavor, sizes: dict[str, int]) -> Iterator[Finding]:
    slices = specs.slices(flavor, set(sizes)) + specs.devices(flavor, cloud.aliases)
    due = sum(sizes.get(name, 0) * number for name, number in slices.items())
    asked = specs.asked(flavor)[UNITS_CLASS]
    if due and asked != due:
        cost = "evades" if asked < due else "takes too much of"
        words = [
            "openstack",
            "flavor",
            "set",
            f"--property=resources:{UNITS_CLASS}={due}",
            "--",
            flavor.id,
        ]
        yield Finding(
            "flavor-units-wrong",
            Severity.ERROR,
            flavor.name,
            f"Its slices have {due} compute units, but it asks for {asked} {UNITS_CLASS}. So it "
            f"{cost} a quota on those.",
            f"Run: {shlex.join(words)}",
        )
