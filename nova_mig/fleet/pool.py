"""Reads the cards with which make-room and balance plan."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nova_mig.errors import BadInput, Unavailable
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Cloud
from nova_mig.model.fleet_plan import Request
from nova_mig.model.host import Unchecked
from nova_mig.rules.fleet.plan import cards
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.words import some

LOG = logging.getLogger(__name__)


def read(observer: FleetObserver, *, placement_only: bool = False) -> Cloud:
    cloud = observer.all_trees()
    if not any(node.card_providers for node in cloud.nodes):
        raise Unavailable(
            "no agent reports its cards. Set publish and accept_layouts in nova-mig.conf."
        )
    # An agent goes on reporting while its nova-compute is down. Only Nova tells of that.
    return cloud if placement_only else observer.with_hosts(cloud)


def with_all_hosts(observer: FleetObserver, cloud: Cloud) -> Cloud:
    """For a command that can do nothing without Nova."""
    cloud = observer.with_hosts(cloud)
    if cloud.aggregates is None:
        raise Unavailable(f"could not check Nova's hosts: {observer.unchecked[-1].reason}")
    return cloud


def scope(
    observer: FleetObserver,
    cloud: Cloud,
    zones: Sequence[str],
    aggregates: Sequence[str],
    hosts: Sequence[str],
) -> tuple[str, ...] | None:
    """The hosts that each of the kinds of flag allows. None if there is no such flag."""
    allowed = [set(_in_zones(cloud, zones))] if zones else []
    allowed += [set(observer.roots((), aggregates))] if aggregates else []
    allowed += [set(observer.roots(hosts, ()))] if hosts else []
    if not allowed:
        return None
    roots = set.intersection(*allowed)
    nodes = [node for node in cloud.nodes if node.uuid in roots and node.card_providers]
    if not nodes:
        raise BadInput("no host that reports its cards is in that scope. Widen it.")
    return tuple(node.name for node in nodes)


def _in_zones(cloud: Cloud, zones: Sequence[str]) -> list[str]:
    if cloud.hypervisors is None:
        raise Unavailable("only Nova knows the zones, and it has not told them. Use --host.")
    known = sorted({hypervisor.zone for hypervisor in cloud.hypervisors.values()})
    for zone in (zone for zone in zones if zone not in known):
        raise BadInput(f"Nova has no zone {zone}. It has: {', '.join(known)}.")
    return [uuid for uuid, hypervisor in cloud.hypervisors.items() if hypervisor.zone in zones]


@dataclass(frozen=True)
class Pool:
    cloud: Cloud
    cards: list[ReportedCard]  # Those in scope on which a server could be built.
    unchecked: list[Unchecked]
    hosts_with_errors: list[str]

    def warn(self) -> None:
        """Those that are unchecked are named as the command ends."""
        if self.hosts_with_errors:
            names = some(self.hosts_with_errors, 5)
            LOG.warning("nova-mig: hosts that report errors are left out: %s.", names)


def gather(cloud: Cloud, request: Request) -> Pool:
    hosts = None if request.hosts is None else set(request.hosts)
    nodes = tuple(node for node in cloud.nodes if hosts is None or node.name in hosts)
    return Pool(cloud, *cards.gather(replace(cloud, nodes=nodes), request))
