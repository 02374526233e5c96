"""From a way to make room to the steps that bring it about, and to those that undo them."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import ONCE_SECONDS, CardProvider, Mark, Wish
from nova_mig.model.cloud import Cloud, Flavor, Node
from nova_mig.model.fleet_plan import (
    AskDrain,
    AwaitHost,
    AwaitOffer,
    Confirm,
    Disable,
    EndHold,
    FleetPlan,
    FleetStep,
    Hold,
    MakeFlavor,
    Migrate,
    Release,
    Request,
    SetWish,
)
from nova_mig.model.layout import Layout, SlicePosition
from nova_mig.rules.channel import numbers
from nova_mig.rules.fleet.audit import specs
from nova_mig.rules.fleet.plan import holding, moving
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.room import Bounds, Move, Need, RoomPlan
from nova_mig.rules.fleet.plan.scheduling import Hosts
from nova_mig.rules.slices import solver


@dataclass(frozen=True)
class Times:
    wait: float  # For each thing that an agent or Nova is to do.
    hold: float
    is_waited_for: bool = True

    @property
    def working(self) -> float:
        """How long a wish outlives a command that was killed."""
        return 3 * self.wait


def plan(
    cloud: Cloud,
    request: Request,
    need: Need,
    found: RoomPlan,
    times: Times,
    pool: Sequence[ReportedCard] = (),
) -> FleetPlan:
    """Every destination is on offer before the first server moves."""
    # A card that cannot change has those slices, and keeps them anyway.
    wished = {card: places for card, places in found.wanted.items() if card.can_change}
    early = holding.early(found.targets, times.working) if need.key and times.is_waited_for else []
    steps: list[FleetStep] = [*early]
    steps += (_wish(card, places, times) for card, places in wished.items())
    steps += leftovers(cloud, request, {card.key for card in wished})
    if times.is_waited_for:
        steps += _destinations(cloud, found.moves)
        hosts = Hosts(cloud)
        for move in found.moves:
            steps += [_migrate(hosts, move, live=need.live), Confirm(move.mover.server.uuid)]
            steps += early  # Or they would run out during many moves.
        steps += [_target(cloud, card, places, need) for card, places in found.targets.items()]
    steps += holding.final(pool, found.targets, times.hold)
    steps += (Release(*card.key) for card in wished if times.is_waited_for)
    if need.key and need.flavor:
        steps.append(MakeFlavor(need.flavor.id, times.hold))
    return FleetPlan(request, tuple(steps))


def _wish(card: ReportedCard, places: Layout, times: Times) -> SetWish:
    if times.is_waited_for:
        return SetWish(*card.key, solver.ordered(places), times.working, "working")
    return SetWish(*card.key, solver.ordered(places), ONCE_SECONDS, "once")


def query(
    cloud: Cloud, flavor: Flavor, node: Node, root: dict[str, int]
) -> tuple[tuple[str, str], ...]:
    """It is asked of the host's tree alone, which leaves out a provider of shared disks."""
    own = {held.resource_class for held in node.inventories}
    asked = specs.query(flavor, cloud.aliases, {k: n for k, n in root.items() if k in own})
    return tuple(asked.items())


def _destinations(cloud: Cloud, moves: Sequence[Move]) -> Iterator[AwaitOffer]:
    coming: Counter[tuple[str, str]] = Counter()
    for move in moves:
        node, name = move.destination.node, moving.class_of(move.mover, move.source)
        coming[node.name, name] += 1
        root = moving.root_on(move.mover, move.source.node, node)
        asked = query(cloud, move.mover.server.flavor, node, root)
        yield AwaitOffer(node.name, None, (name,), coming[node.name, name], asked)


def _migrate(hosts: Hosts, move: Move, *, live: bool) -> Migrate:
    server, source, there = move.mover.server, move.source, move.destination
    return Migrate(
        *source.key,
        server=server.uuid,
        project=server.project,
        zone=hosts.zone(source.node),
        status=server.status,
        live=live,
        vf=None if Mark.VFIO in source.report.marks else move.vf,
        resource_class=moving.class_of(move.mover, source),
        to=there.node.name,
        to_card=there.address,
        place=move.place,
        warning=moving.warning(source.report, there.report),
    )


def _target(cloud: Cloud, card: ReportedCard, places: Layout, need: Need) -> AwaitOffer:
    if need.flavor and need.resource_class:
        asked = query(cloud, need.flavor, card.node, specs.on_host(need.flavor, card.node))
        return AwaitOffer(*card.key, (need.resource_class,), len(places), asked, need.key)
    return AwaitOffer(
        *card.key, tuple(sorted(card.classes_of(min(places).profile_id))), len(places)
    )


def own_wishes(cloud: Cloud, request: Request) -> Iterator[tuple[CardProvider, Wish]]:
    """Those of earlier runs by the same admin, for the same thing."""
    for node in (node for node in cloud.nodes if request.covers(node.name)):
        for provider in node.card_providers:
            wish = numbers.wish_of(provider, cloud.observed_at)
            if isinstance(wish, Wish) and 0 < request.purpose == wish.purpose:
                yield provider, wish


def leftovers(
    cloud: Cloud,
    request: Request,
    in_use: Container[tuple[str, PciAddress]] = (),
) -> list[Release]:
    """Ends what an earlier run of the very same command has left. Another may still be at work."""
    words = numbers.fingerprint(request.words)
    return [
        Release(provider.host, provider.card, goes_back=True)
        for provider, wish in own_wishes(cloud, request)
        if (provider.host, provider.card) not in in_use and wish.words == words
    ]


def way_back(failed: FleetPlan) -> FleetPlan:
    """Servers that have moved stay where they are."""
    asked = (step for step in failed.steps if isinstance(step, SetWish | Release))
    cards = dict.fromkeys((step.host, step.card) for step in asked)
    wishes = (Release(*card, goes_back=True) for card in cards)
    return FleetPlan(failed.request, (*wishes, *holding.way_back(failed)))


def _approved(
    steps: Sequence[FleetStep], kind: type[SetWish | Hold] = SetWish
) -> dict[tuple[str, PciAddress], Layout]:
    own = (step for step in steps if isinstance(step, SetWish | Hold) and isinstance(step, kind))
    return {(step.host, step.card): frozenset(step.slices) for step in own}


def within(steps: Sequence[FleetStep]) -> Bounds:
    """Keeps a search to a saved plan's choices."""
    places, ways = _approved(steps), {(s.server, s.to) for s in steps if isinstance(s, Migrate)}
    held = _approved(steps, Hold)

    def may_have(card: ReportedCard, wanted: Layout) -> bool:
        return not card.can_change or wanted <= places.get(card.key, solver.NOTHING)

    def may_free(card: ReportedCard, wanted: Layout) -> bool:
        return may_have(card, wanted) and (not held or wanted <= held.get(card.key, solver.NOTHING))

    def may_move(server: str, card: ReportedCard, place: SlicePosition | None) -> bool:
        wanted = frozenset([place] if place else ())
        return (server, card.node.name) in ways and may_have(card, wanted)

    return Bounds(may_free, may_move)


def beyond(plan: FleetPlan, saved: Sequence[FleetStep]) -> list[FleetStep]:
    """The steps that the saved plan lacks. Ending what it has begun is always part of it."""
    places, held = _approved(saved), _approved(saved, Hold)
    ways = {(s.server, s.host, s.to, s.live): s for s in saved if isinstance(s, Migrate)}

    def is_approved(step: FleetStep) -> bool:
        if isinstance(step, Migrate):
            shown = ways.get((step.server, step.host, step.to, step.live))
            return shown is not None and (shown.restarts or not step.restarts)
        if isinstance(step, SetWish):
            return frozenset(step.slices) <= places.get((step.host, step.card), solver.NOTHING)
        if isinstance(step, Hold) and held:
            return frozenset(step.slices) <= held.get((step.host, step.card), solver.NOTHING)
        if isinstance(step, Disable | AskDrain):
            return any(
                (type(other), other.subject) == (type(step), step.subject) for other in saved
            )
        return isinstance(
            step, AwaitOffer | AwaitHost | Confirm | Release | Hold | EndHold | MakeFlavor
        )

    return [step for step in plan.steps if not is_approved(step)]


def elsewhere(shown: RoomPlan, refused: Container[tuple[str, str]]) -> Bounds:
    """The same slices are freed of the same servers. refused has pairs of a server and a host."""
    targets = {card.key: places for card, places in shown.targets.items()}
    servers = {move.mover.server.uuid for move in shown.moves}
    return Bounds(
        lambda card, places: places == targets.get(card.key),
        lambda server, card, place: server in servers and (server, card.node.name) not in refused,
    )
