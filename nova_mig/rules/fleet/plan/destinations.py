"""Where one server could move now, and why not elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass

from nova_mig.model.channel import CardReport
from nova_mig.model.cloud import Cloud, MovableServer, Node
from nova_mig.rules.fleet.audit import cards, reports
from nova_mig.rules.fleet.plan import moving
from nova_mig.rules.fleet.plan.moving import HeldSlice
from nova_mig.rules.fleet.plan.scheduling import Hosts


@dataclass(frozen=True)
class Destination:
    host: str
    cold: bool
    live: bool
    why: str  # Why not, for the first of those two that it is not. Before that, any warning.


def of(cloud: Cloud, source: Node, mover: MovableServer) -> list[Destination] | None:
    """None if it holds no slice."""
    heard = reports.hear(source, cloud.observed_at).cards
    if not (slices := moving.slices_of(mover, source, heard)):
        return None
    hosts, found = Hosts(cloud), []
    for node in cloud.nodes:
        if node is not source and (node.card_providers or any(cards.of(node))):
            cold, live = (
                moving.why_it_stays(cloud, mover, source, live=way)
                or moving.against_host(hosts, mover, source, node)
                or _against_cards(cloud, mover, slices, node, live=way)
                for way in (False, True)
            )
            warnings = {
                moving.warning(held.report, there)
                for held in slices
                for _, there in _free(cloud, node, held)
                if there and not cold
            }
            why = " ".join(filter(None, [*sorted(warnings), cold or live]))
            found.append(Destination(node.name, not cold, not live, why))
    return sorted(found, key=lambda each: (not each.live, not each.cold))


def _free(cloud: Cloud, node: Node, held: HeldSlice) -> list[tuple[int, CardReport | None]]:
    heard = reports.hear(node, cloud.observed_at).cards
    return [
        (provider.free, heard.get(card.address))
        for card in cards.of(node)
        for provider in card.providers
        if held.resource_class in provider.classes and provider.free
    ]


def _against_cards(
    cloud: Cloud, mover: MovableServer, slices: Sequence[HeldSlice], node: Node, *, live: bool
) -> str | None:
    """Nova picks among the host's free slices, so each of them must do."""
    for held in slices:
        free, name = _free(cloud, node, held), held.resource_class
        if sum(number for number, _ in free) < sum(each.resource_class == name for each in slices):
            return f"It has too few free slices of {name}."
        for _, there in free:
            if why := moving.against_card(mover, held, node, there, live=live):
                return why
    return None
