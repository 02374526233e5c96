"""Who is on a host or a card, who of them can leave, and the steps of vacate and reopen."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import VACATED, VACATED_CARD, CardProvider, CardReport, Mark
from nova_mig.model.cloud import Cloud, MovableServer, Node, Server
from nova_mig.model.fleet_plan import (
    AskDrain,
    AskUndrain,
    AwaitHost,
    AwaitOffer,
    Confirm,
    Disable,
    Emptying,
    Enable,
    FleetPlan,
    FleetStep,
    Migrate,
    Release,
    Request,
    SetWish,
)
from nova_mig.rules.channel import drains, texts
from nova_mig.rules.fleet.audit import cards as audited
from nova_mig.rules.fleet.audit import explain, reports, specs
from nova_mig.rules.fleet.plan import cards, moving, rehoming, room_steps
from nova_mig.rules.fleet.plan.rehoming import Home, Leaver, Rehoming
from nova_mig.rules.fleet.plan.scheduling import Hosts
from nova_mig.rules.slices import solver


@dataclass(frozen=True)
class Occupants:
    node: Node
    card: PciAddress | None  # None for the whole host.
    holders: tuple[MovableServer, ...]
    strangers: dict[str, int]  # Consumers that are no servers, each with its number of slices.
    others: tuple[Server, ...]  # The host's other servers.


@dataclass(frozen=True)
class Stay:
    subject: str  # A server, a consumer that is none, or the card of a guest that is none.
    why: str
    slices: int = 0
    server: Server | None = None
    is_excluded: bool = False


def _unreported(node: Node, heard: Mapping[PciAddress, CardReport]) -> set[PciAddress]:
    """Without report_in_placement, a card without mdevs has no provider, and so no allocation."""
    passed = {address for address, report in heard.items() if Mark.VFIO in report.marks}
    return passed - {provider.vf for provider in node.pci}


def sort_out(
    cloud: Cloud, found: Occupants, staying: Sequence[str], ways: tuple[bool, ...]
) -> tuple[list[Leaver], list[Stay], list[Server]]:
    """Those that may leave, those with a GPU that cannot, and those that have none."""
    node, leavers, stays, plain = found.node, [], [], []
    heard = reports.hear(node, cloud.observed_at).cards
    for mover in found.holders:
        server, slices = mover.server, moving.slices_of(mover, node, heard)
        own = (False,) if server.status == "SHUTOFF" else ways  # It has nothing to restart.
        whys = [moving.why_no_plan_moves_it(cloud, mover, node, staying, live=way) for way in own]
        why = whys[0] if all(whys) else None
        if not why and server.node != node.name:
            why = "It is on another host, but holds a slice here. Run nova-mig audit --fleet."
        if why:
            here = sum(found.card in (None, held.card) for held in slices)
            stays.append(Stay(server.uuid, why, here, server, server.uuid in staying))
        else:
            possible = tuple(way for way, why in zip(own, whys, strict=True) if not why)
            leavers.append(Leaver(mover, node, slices, possible))
    unreported = any(found.card in (None, card) for card in _unreported(node, heard))
    for server in found.others:
        is_bereft = not found.card and explain.wanted(cloud, server.flavor)
        if is_bereft or (unreported and specs.aliases(server.flavor)):
            why = "Placement has no slice of it here. Wait if it is moving, or migrate it by hand."
            stays.append(Stay(server.uuid, why, 0, server, server.uuid in staying))
        elif not found.card:
            plain.append(server)
    why = (
        "It is a migration, which must be confirmed or reverted. If there is none, nova-mig audit "
        "--fleet tells how to free its slice."
    )
    stays += (Stay(key, why, number) for key, number in found.strangers.items())
    if not (found.strangers or any(mover.server.moving for mover in found.holders)):
        why = "A guest that is no server of Nova's has a slice. Run nova-mig status on the host."
        stays += (Stay(card, why) for card in with_strange_guests(heard, found.card))
    return leavers, stays, plain


def with_strange_guests(
    heard: dict[PciAddress, CardReport], card: PciAddress | None
) -> list[PciAddress]:
    return [
        address
        for address, report in heard.items()
        if card in (None, address) and Mark.VFIO not in report.marks
        if any(holder.function is None for holder in report.holders)
    ]


def without_a_home(found: Rehoming, card: PciAddress | None) -> Iterator[Stay]:
    for leaver, why in found.homeless.items():
        here = sum(card in (None, held.card) for held in leaver.slices)
        yield Stay(leaver.uuid, why, here, leaver.mover.server)


def _reports(
    cloud: Cloud, node: Node, card: PciAddress | None
) -> Iterator[tuple[CardProvider, CardReport]]:
    heard = reports.hear(node, cloud.observed_at).cards
    for provider in node.card_providers:
        if card in (None, provider.card) and provider.card in heard:
            yield provider, heard[provider.card]


def drain_reason(card: PciAddress | None, reason: str) -> str:
    return texts.clipped(drains.signed(VACATED_CARD if card else VACATED, reason))


def to_drain(cloud: Cloud, node: Node, card: PciAddress | None) -> dict[PciAddress, bool]:
    """The cards that are not drained, each with whether its agent would do that."""
    known = dict.fromkeys((c.address for c in audited.of(node) if not c.pci), False)
    for provider, report in _reports(cloud, node, card):
        known[provider.card] = Mark.ACCEPTS_DRAINS in report.marks
        wish, told = drains.wish_of(provider, cloud.observed_at), drains.drained(provider)
        # The host's reopen would end such a drain, which is to last for the card.
        is_the_hosts = card and told and drains.is_signed(told.reason, VACATED)
        is_drained = Mark.DRAINED in report.marks and not (is_the_hosts or (wish and wish.ends))
        if is_drained or _unreported(node, {provider.card: report}):  # Nothing can fence that.
            del known[provider.card]
    return {address: asks for address, asks in known.items() if card in (None, address)}


def plan(cloud: Cloud, request: Request, node: Node, found: Rehoming, seconds: float) -> FleetPlan:
    """Every destination is on offer before the first server moves. seconds is a wish's life."""
    assert request.emptying and cloud.hypervisors
    card = request.emptying.card
    asked = [
        AskDrain(node.name, address, drain_reason(card, request.reason))
        for address, accepts in to_drain(cloud, node, card).items()
        if accepts
    ]
    steps: list[FleetStep] = []
    if card and asked:
        steps += [*asked, AwaitHost(node.name, card, "drained")]
    elif not (card or cloud.hypervisors[node.uuid].is_shut):
        steps.append(Disable(node.name, drains.signed(VACATED, request.reason)))
    wished = {c: places for c, places in found.wanted.items() if rehoming.may_reslice(c)}
    steps += (SetWish(*c.key, solver.ordered(p), seconds, "working") for c, p in wished.items())
    steps += room_steps.leftovers(cloud, request, {c.key for c in wished})
    steps += _destinations(cloud, found.homes)
    hosts = Hosts(cloud)
    for home in found.homes:
        steps += [_migrate(hosts, home, card), Confirm(home.leaver.uuid)]
    steps += (Release(*c.key) for c in wished)
    steps += [*(() if card else asked), AwaitHost(node.name, card, "empty")]
    return FleetPlan(request, tuple(steps))


def _destinations(cloud: Cloud, homes: Sequence[Home]) -> Iterable[AwaitOffer]:
    coming = Counter((home.node.name, s.resource_class) for home in homes for s in home.spots)
    found: dict[AwaitOffer, None] = {}
    for home in homes:
        mover, node = home.leaver.mover, home.node
        root = moving.root_on(mover, home.leaver.source, node)
        query = room_steps.query(cloud, mover.server.flavor, node, root)
        for name in (spot.resource_class for spot in home.spots):
            found[AwaitOffer(node.name, None, (name,), coming[node.name, name], query)] = None
    return found


def _migrate(hosts: Hosts, home: Home, card: PciAddress | None) -> Migrate:
    leaver, server = home.leaver, home.leaver.mover.server
    pairs = zip(leaver.slices, home.spots, strict=True)
    (held, spot), *further = sorted(pairs, key=lambda pair: pair[0].card != card)
    assert held.card
    return Migrate(
        leaver.source.name,
        held.card,
        server=server.uuid,
        project=server.project,
        zone=hosts.zone(leaver.source),
        status=server.status,
        live=home.live,
        vf=held.vf,
        resource_class=held.resource_class,
        to=home.node.name,
        to_card=spot.card.address,
        place=spot.place,
        warning=home.warning,
        further=tuple(each.resource_class for each, _ in further),
    )


def consenting(request: Request, stays: Iterable[Stay], *, is_partial: bool) -> Request:
    """With what may stay behind."""
    assert request.emptying
    left = sum(stay.slices for stay in stays if is_partial or stay.is_excluded)
    return replace(request, emptying=replace(request.emptying, left=left, leaves_guests=is_partial))


def is_ours_to_undrain(
    provider: CardProvider, report: CardReport, card: PciAddress | None, kept: Container[str]
) -> bool:
    """An earlier release's agent tells no reason, so its drain may be what vacate has printed."""
    if Mark.DRAINED not in report.marks or provider.card in kept:
        return False
    if (told := drains.drained(provider)) is None:
        return True
    return drains.is_by_vacate(told.reason) if card else drains.is_signed(told.reason, VACATED)


@dataclass(frozen=True)
class Reopening:
    plan: FleetPlan
    by_hand: tuple[PciAddress, ...]  # Cards that must first be undrained on the host.
    left: tuple[str, ...]  # What someone else has done, and so stays.


def reopening(cloud: Cloud, request: Request, node: Node, card: PciAddress | None) -> Reopening:
    assert cloud.hypervisors
    steps: list[FleetStep] = []
    by_hand, left = [], []
    for provider, report in _reports(cloud, node, card):
        wish, told = drains.wish_of(provider, cloud.observed_at), drains.drained(provider)
        is_ours = is_ours_to_undrain(provider, report, card, request.staying)
        if Mark.DRAINED in report.marks and not is_ours:
            why = f" ({told.reason})" if told and told.reason else ""
            left.append(f"{provider.card} stays drained{why}.")
        elif wish and not (card or wish.ends or drains.is_signed(wish.reason, VACATED)):
            left.append(f"{provider.card} is about to be drained ({wish.reason}).")
        elif Mark.ACCEPTS_DRAINS in report.marks:
            # Also if it is not drained: that ends a wish on its way, and the answer is fresh word.
            steps.append(AskUndrain(node.name, provider.card))
        elif is_ours:
            by_hand.append(provider.card)
    steps.append(AwaitHost(node.name, card, "clean"))
    service = cloud.hypervisors[node.uuid]
    if not card and drains.is_signed(service.disabled_reason, VACATED):
        steps.append(Enable(node.name))
    elif not service.enabled:
        left.append(f"nova-compute stays disabled ({service.disabled_reason or 'no reason'}).")
    return Reopening(FleetPlan(request, tuple(steps)), tuple(by_hand), tuple(left))


def why_not_empty(cloud: Cloud, node: Node, goal: Emptying) -> str:
    """Whether the agent has yet to see the servers go, and so to take their slices away."""
    busy = {provider.vf for provider in cards.gpu_providers(node, goal.card) if provider.allocated}
    for provider, report in _reports(cloud, node, goal.card):
        held = {holder.vf(provider.card) for holder in report.holders}
        if Mark.VFIO not in report.marks and held - busy - (
            {None} if goal.leaves_guests else set()
        ):
            return (
                f"the agent of {node.name} still sees a guest on {provider.card}. Audit that host."
            )
    return ""


def why_not_clean(cloud: Cloud, node: Node, card: PciAddress | None, kept: Container[str]) -> str:
    """For one card, its host must be clean too, or a build could still fail there."""
    heard = reports.hear(node, cloud.observed_at)
    if not (cloud.hypervisors and cloud.hypervisors[node.uuid].up):
        return f"nova-compute on {node.name} is down."
    for entry in heard.unchecked:
        return f"could not check {entry.subject}: {entry.reason}"
    if Mark.ERRORS in heard.marks:
        return f"{node.name} reports errors. Run nova-mig audit there."
    for provider, report in _reports(cloud, node, card):
        if Mark.RESLICING in report.marks or is_ours_to_undrain(provider, report, card, kept):
            return f"{node.name} {provider.card} does not have its layout back. Audit that host."
        providers = cards.gpu_providers(node, provider.card)
        if Mark.DRAINED in report.marks or (Mark.VFIO in report.marks and not providers):
            continue
        advertised, _ = audited.FleetCard(provider.card, tuple(providers)).figures()
        for name, real in sorted(report.real):
            if advertised[name] != real:
                return (
                    f"Nova offers {advertised[name]} {name} on {node.name} {provider.card}, which "
                    f"has {real}. Audit that host."
                )
    return ""
