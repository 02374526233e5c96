"""All that follows from one observation, before anything is planned."""

from dataclasses import dataclass

from nova_mig.model.goals import Goals
from nova_mig.model.host import Host
from nova_mig.rules.host.join import allotment
from nova_mig.rules.host.join.allotment import Allotment
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.state import NO_MAPPING, JoinedHost
from nova_mig.rules.nova import trust
from nova_mig.rules.nova.trust import Doubt, Trust


@dataclass(frozen=True)
class HostState:
    trust: Trust
    view: JoinedHost
    allotted: Allotment

    @property
    def host(self) -> Host:
        return self.view.host

    @property
    def doubt(self) -> Doubt | None:
        return self.trust.doubt

    @property
    def is_mapped(self) -> bool:
        """nova.conf says something usable, whether or not Nova runs with that."""
        return self.trust.mapping is not None

    @property
    def is_blind(self) -> bool:
        """Safety rule 6: without libvirt, Placement or the drains, any VF may be busy."""
        return self.host.domains is None or self.host.tree is None or self.host.intents is None

    def is_new(self, card: Card) -> bool:
        """No server can be on this card or be sent to it, whatever is unknown of Nova's side."""
        host = self.host
        unused = not any(vf.mdevs or vf.busy for vf in self.view.on(card))
        # Only libvirt shows a stopped server, and any host with a nova.conf may have one.
        never_served = not (host.nova.files or host.mdevs or host.last_seen.mdevs)
        untouched = host.domains is not None or never_served
        # And only Placement shows an allocation, which a card that has had vGPUs may still have.
        has_served = any(host.card_of(seen.vf) == card.address for seen in host.last_seen.mdevs)
        untouched = untouched and not (host.tree is None and host.nova.files and has_served)
        return host.nova.started_at is None and unused and untouched and not self.allotted.missing


def join(host: Host, goals: Goals) -> HostState:
    weighed = trust.weigh(host, force=goals.force)
    view = JoinedHost(host, weighed.mapping or NO_MAPPING, goals.approved_vfs)
    return HostState(weighed, view, allotment.share_out(view))
