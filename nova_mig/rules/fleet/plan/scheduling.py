"""Which hosts Nova's scheduler would give a flavor, also for a slice that is not there yet."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping

from oslo_utils import specs_matcher

from nova_mig.model.channel import CardReport, Mark
from nova_mig.model.cloud import Cloud, Flavor, Node
from nova_mig.model.labels import HELD, OUR_PREFIX, VERIFIED
from nova_mig.model.placement import Provider
from nova_mig.rules.fleet.audit import specs
from nova_mig.rules.host.plan import labels

_SCOPE = "aggregate_instance_extra_specs:"
_PROJECTS = "filter_tenant_id"  # Any key that begins so.
Metadata = Mapping[str, set[str]]


class Hosts:
    """What Nova says of each root provider's host."""

    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self._metadata: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(
            lambda: defaultdict(set)
        )
        for aggregate in cloud.aggregates or ():
            for host in aggregate.hosts:
                for key, value in aggregate.metadata:
                    self._metadata[host][key].update(part.strip() for part in value.split(","))

    def zone(self, node: Node) -> str:
        hypervisor = (self.cloud.hypervisors or {}).get(node.uuid)
        return hypervisor.zone if hypervisor else ""

    def metadata(self, node: Node) -> Metadata:
        hypervisor = (self.cloud.hypervisors or {}).get(node.uuid)
        return self._metadata.get(hypervisor.service_host, {}) if hypervisor else {}


def projects_of(metadata: Metadata) -> set[str]:
    """Those for which the host is set aside."""
    return {name for key, names in metadata.items() if key.startswith(_PROJECTS) for name in names}


def against_aggregates(flavor: Flavor, metadata: Metadata) -> Iterator[str]:
    """No API says whether the scheduler has these filters on. Whoever sets such keys has."""
    for key, wanted in flavor.specs:
        name = key.removeprefix(_SCOPE)
        if name != key and not any(_matches(value, wanted) for value in metadata.get(name, ())):
            yield f"No aggregate of the host has {name}={wanted}."
    required = {f"trait:{name}" for group in specs.groups(flavor) for name in group.required}
    for key in sorted(metadata.keys() - required):
        if key.startswith("trait:") and "required" in metadata[key]:
            yield f"An aggregate keeps the host for flavors with {key}."


@functools.lru_cache(1024)
def _matches(value: str, wanted: str) -> bool:
    try:
        return bool(specs_matcher.match(value, wanted))
    except (TypeError, ValueError):  # Such as a comparison of text with a number.
        return False


def _labels_to_come(
    node: Node, report: CardReport, resource_class: str, alike: list[Provider]
) -> tuple[set[str], set[str]]:
    """The traits that a provider of the class will surely have, and those that it may have."""
    had = [{t for t in provider.traits if not t.startswith(HELD)} for provider in alike]
    surely, maybe = set.intersection(*had) if had else set(), set[str]().union(*had)
    is_labelled = any(t.startswith(OUR_PREFIX) for p in node.vfs for t in p.traits)
    if Mark.VFIO not in report.marks and (is_labelled or not node.vfs):
        keys = {o.profile_id for o in report.offers if o.resource_class == resource_class}
        ours = {labels.trait("PROFILE", p.name) for p in report.profiles if p.id in keys}
        ours = (ours if len(ours) == 1 else set()) | {VERIFIED, labels.trait("CARD", report.model)}
        surely = {name for name in surely if not name.startswith(OUR_PREFIX)} | ours
    return surely, maybe | surely


def against_traits(
    flavor: Flavor, node: Node, report: CardReport, resource_class: str
) -> Iterator[str]:
    """A trait that an operator gives to VFs counts once each of the host's of that class has it."""
    plain, *numbered = specs.groups(flavor)
    own = [group for group in numbered if resource_class in group.resources]
    if not any(group.required or group.forbidden for group in (plain, *own)):
        return
    alike = [p for p in (*node.vfs, *node.pci) if resource_class in p.classes]
    surely, maybe = _labels_to_come(node, report, resource_class, alike)
    root = set(node.traits)
    # The group without a suffix takes its traits from all that serve it.
    has_slice = resource_class in plain.resources
    judged = [(plain, root | surely, root | maybe) if has_slice else (plain, root, root)]
    for group, sure, possible in (*judged, *((group, surely, maybe) for group in own)):
        for name in sorted(group.required - sure):
            yield f"It lacks the trait {name}, which the flavor requires."
        for name in sorted(group.forbidden & possible):
            yield f"It has the trait {name}, which the flavor forbids."


def against_flavor(
    hosts: Hosts, flavor: Flavor, node: Node, report: CardReport, resource_class: str
) -> str | None:
    """Why a free slice of the class on that card would be of no use to the flavor."""
    if (Mark.VFIO in report.marks) == (resource_class in specs.asked(flavor)):
        return "Only a card without mdevs is asked for by an alias, and only so."
    return next(against_traits(flavor, node, report, resource_class), None) or next(
        against_aggregates(flavor, hosts.metadata(node)), None
    )


def against_size(node: Node, wanted: Mapping[str, int]) -> str | None:
    free = {held.resource_class: held.free for held in node.inventories}
    for name, amount in wanted.items():
        if free.get(name, amount if name == "DISK_GB" else 0) < amount:  # A disk may be shared.
            return f"Less than {amount} {name} is free."
    return None
