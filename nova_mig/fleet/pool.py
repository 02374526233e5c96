"""Reads the cards with which make-room and balance plan."""

import logging
from dataclasses import replace

from nova_mig.errors import Unavailable
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Cloud
from nova_mig.model.host import Unchecked
from nova_mig.rules.fleet.plan import cards
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.words import some

LOG = logging.getLogger(__name__)


def read_pool(
    observer: FleetObserver, *, placement_only: bool = False
) -> tuple[Cloud, list[ReportedCard], list[Unchecked]]:
    """A host that is not heard is left out, and named."""
    cloud = observer.all_trees()
    if not placement_only:
        # An agent goes on reporting while its nova-compute is down. Only Nova tells of that.
        hypervisors = observer.attempt("compute nodes", observer.compute.hypervisors)
        if hypervisors is None:
            LOG.warning("nova-mig: Nova does not say which hosts are down, so all count as up.")
        cloud = replace(cloud, hypervisors=hypervisors)
    pool, unchecked, broken = cards.gather(cloud)
    for entry in unchecked:
        LOG.warning("nova-mig: %s is left out: %s", entry.subject, entry.reason)
    if broken:
        LOG.warning("nova-mig: hosts that report errors are left out: %s.", some(broken, 5))
    if not any(node.card_providers for node in cloud.nodes):
        raise Unavailable(
            "no agent reports its cards. Set publish and accept_layouts in nova-mig.conf."
        )
    if unchecked and not pool:
        raise Unavailable("no host's report can be used.")
    return cloud, pool, unchecked
