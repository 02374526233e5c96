"""Where one server could move, and why not elsewhere."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nova_mig.model.channel import CardReport, Mark
from nova_mig.model.cloud import Cloud, Node
from nova_mig.model.placement import Provider
from nova_mig.rules.fleet.audit import cards, explain, reports
from nova_mig.rules.fleet.plan.cards import is_compatible


@dataclass(frozen=True)
class Destination:
    host: str
    cold: bool
    live: bool
    why: str  # Why not, for the first of those two that it is not.


@dataclass(frozen=True)
class _Slice:
    """One that the server holds."""

    resource_class: str
    amount: int
    report: CardReport | None
    types: frozenset[str]  # Those that it may have.


def _slices(node: Node, held: Mapping[str, Mapping[str, int]], now: float) -> Iterator[_Slice]:
    heard = reports.hear(node, now).cards
    for card in cards.of(node):
        report = heard.get(card.address)
        for provider in (p for p in card.providers if p.uuid in held):
            for name, amount in held[provider.uuid].items():
                own = (
                    {h.type for h in report.holders if h.vf(card.address) == provider.vf}
                    if report
                    else set()
                )
                offered = (
                    {o.type for o in report.offers if o.resource_class == name} if report else set()
                )
                yield _Slice(name, amount, report, frozenset(own or offered))


def of(
    cloud: Cloud, source: Node, held: Mapping[str, Mapping[str, int]]
) -> list[Destination] | None:
    """Takes what the server holds on each provider. None if that is no slice."""
    if not (slices := list(_slices(source, held, cloud.observed_at))):
        return None
    others = (
        node
        for node in cloud.nodes
        if node is not source and (node.card_providers or any(cards.of(node)))
    )
    found = [_judge(cloud, node, slices, held.get(source.uuid, {})) for node in others]
    return sorted(found, key=lambda each: (not each.live, not each.cold))


def _judge(cloud: Cloud, node: Node, slices: list[_Slice], root: Mapping[str, int]) -> Destination:
    if not explain.in_service(cloud, node):
        return Destination(node.name, False, False, "nova-compute is disabled or down.")
    heard, live = reports.hear(node, cloud.observed_at).cards, True
    for piece in slices:
        amount = sum(each.amount for each in slices if each.resource_class == piece.resource_class)
        offering = [
            (provider, heard.get(card.address))
            for card in cards.of(node)
            for provider in card.providers
            if piece.resource_class in provider.classes and provider.free
        ]
        if why := _against(piece, amount, offering):
            return Destination(node.name, False, False, why)
        live = live and all(
            piece.report and there and is_compatible(piece.report, there, live=True)
            for _, there in offering
        )
    free = {held.resource_class: held.free for held in node.inventories}
    for name, amount in root.items():
        if free.get(name, amount if name == "DISK_GB" else 0) < amount:
            return Destination(node.name, False, False, f"Less than {amount} {name} is free.")
    why = "" if live else "Nova, libvirt or QEMU does not allow a live one, or its driver is older."
    return Destination(node.name, True, live, why)


def _against(
    piece: _Slice, amount: int, offering: list[tuple[Provider, CardReport | None]]
) -> str | None:
    """Nova picks among the host's free slices, so each of them must do."""
    if sum(provider.free for provider, _ in offering) < amount:
        return f"It has too few free slices of {piece.resource_class}."
    for _, there in offering:
        if piece.report is None or there is None:
            whose = "its agent" if piece.report else "that of the server's host"
            return f"The type and the driver are not known, since {whose} does not report."
        if not there.is_sound:
            return "Its agent reports errors, or cannot see the host. Audit it."
        if (Mark.VFIO in there.marks) != (Mark.VFIO in piece.report.marks):
            return "Only one of the two hosts has mdevs."
        types = {
            offer.type for offer in there.offers if offer.resource_class == piece.resource_class
        }
        if types != piece.types:
            return f"There {piece.resource_class} is {', '.join(sorted(types))}, another type."
        if not is_compatible(piece.report, there, live=False):
            return f"Its driver {'.'.join(map(str, there.driver))} is of another branch."
    return None
