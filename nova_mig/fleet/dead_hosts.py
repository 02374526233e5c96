"""Reads where the GPU servers of hosts that are down could go."""

from dataclasses import replace

from nova_mig.fleet import servers
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Cloud, Node, Server
from nova_mig.model.finding import Finding
from nova_mig.model.host import Unchecked
from nova_mig.rules.fleet.audit import cards, hosts
from nova_mig.rules.fleet.audit.survey import Survey
from nova_mig.rules.fleet.plan import evacuation

# Each costs two requests, and a message bus that fails makes every host look dead.
_MOST_SERVERS = 300


def with_advice(observer: FleetObserver, result: Survey) -> Survey:
    cloud = result.cloud
    down = [node for node in cloud.nodes if hosts.is_down(cloud, node) and any(cards.of(node))]
    stranded = [(node, server) for node in down for server in hosts.stranded(cloud, node)]
    subject, earlier = "where stranded servers could go", len(observer.unchecked)
    if len(stranded) > _MOST_SERVERS:
        reason = f"there are more than {_MOST_SERVERS}. Name a dead host with --host."
        return replace(result, unchecked=(*result.unchecked, Unchecked(subject, reason)))
    found = (
        observer.attempt(subject, lambda: _advise(observer, cloud, stranded)) if stranded else []
    )
    errors = result.errors  # They come first.
    return replace(
        result,
        findings=(*result.findings[:errors], *(found or ()), *result.findings[errors:]),
        unchecked=(*result.unchecked, *observer.unchecked[earlier:]),
    )


def _advise(
    observer: FleetObserver, cloud: Cloud, stranded: list[tuple[Node, Server]]
) -> list[tuple[str, Finding]]:
    whole = cloud if cloud.whole else replace(observer.all_trees(), hypervisors=cloud.hypervisors)
    whole, finder = (
        replace(whole, aggregates=observer.compute.aggregates()),
        servers.Finder(observer),
    )
    read = ((node, finder.read(server.uuid, node)) for node, server in stranded)
    return list(evacuation.check(whole, [(node, mover) for node, mover in read if mover]))
