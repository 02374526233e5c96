"""The traits and aggregates by which an operator steers flavors to a VF."""

from nova_mig.model.address import PciAddress
from nova_mig.model.host import Host
from nova_mig.model.labels import NO_LABELS, OUR_PREFIX, Labels
from nova_mig.model.last_seen import SeenLabels
from nova_mig.model.placement import Provider
from nova_mig.rules.host.join import provider_files


def in_files(host: Host, vf: PciAddress, provider: Provider | None) -> Labels:
    """Nova puts these on the VF's provider whenever it makes one."""
    if not host.nova.provider_files.entries:
        return NO_LABELS
    name, uuid = provider_files.name_of(host, vf), provider.uuid if provider else ""
    entries = provider_files.entries_for(host, name, uuid)
    return Labels(frozenset(trait for entry in entries for trait in entry.traits))


def on_provider(host: Host, provider: Provider | None, seen: SeenLabels | None) -> Labels:
    """Without those that Nova or the agent puts back. An audit does not read aggregates."""
    if provider is None:
        return NO_LABELS
    known = seen.aggregates if seen and seen.provider == provider.uuid else ()
    aggregates = known if provider.aggregates is None else provider.aggregates
    if not (provider.traits or aggregates):
        return NO_LABELS
    traits = {t for t in provider.traits if t != "OWNER_NOVA" and not t.startswith(OUR_PREFIX)}
    agents = frozenset(host.agents_labels)
    return Labels(frozenset(traits) - agents, frozenset(aggregates) - agents)
