"""The safety rules of the admin's commands. A plan is judged whole, and again before each move."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import Mark
from nova_mig.model.cloud import Cloud, MovableServer, Node
from nova_mig.model.fleet_plan import (
    AskDrain,
    AwaitHost,
    AwaitOffer,
    Confirm,
    DeleteClass,
    DeleteProvider,
    Disable,
    FleetPlan,
    FleetStep,
    Hold,
    Migrate,
    SetLimit,
    SetWish,
)
from nova_mig.model.layout import Layout
from nova_mig.rules.fleet.audit import explain, flavors, quota, reports, specs
from nova_mig.rules.fleet.plan import cards, holding, moving, scheduling
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.moving import HeldSlice
from nova_mig.rules.slices import solver
from nova_mig.rules.words import count


@dataclass(frozen=True)
class Violation:
    step: FleetStep
    why: str
    of_the_destination: bool = False  # Another one may do.


def verify(cloud: Cloud, plan: FleetPlan) -> list[Violation]:
    forecast = _Forecast(cloud, plan)
    return [violation for rule in _RULES for violation in rule(forecast)]


class _Forecast:
    """The cloud as it is, and as the plan would leave it."""

    def __init__(self, cloud: Cloud, plan: FleetPlan) -> None:
        self.cloud, self.plan, self.request, self.moves = cloud, plan, plan.request, plan.moves
        self.project = plan.request.holding.project if plan.request.holding else ""
        self.hosts, self.nodes = scheduling.Hosts(cloud), {node.name: node for node in cloud.nodes}
        self.cards = {card.key: card for card in cards.gather(cloud, plan.request).cards}
        self._on_host: defaultdict[str, list[ReportedCard]] = defaultdict(list)
        for card in self.cards.values():
            self._on_host[card.node.name].append(card)
        self._wished = {
            (step.host, step.card): frozenset(step.slices)
            for step in plan.steps
            if isinstance(step, SetWish)
        }

    def on(self, host: str) -> list[ReportedCard]:
        return self._on_host[host]

    def free(self, host: str, address: PciAddress | None, classes: Sequence[str]) -> int:
        """How many slices of those classes are free once the wishes are met and the servers gone.

        On one card that has a wish, only the slices that were asked for count.
        """
        number = 0
        for card in (card for card in self.on(host) if address in (None, card.address)):
            if not address:
                number += sum(cards.other_offers(cards.up_to_date(card), name) for name in classes)
            if Mark.SHARED in card.report.marks:
                continue
            wished = self._wished.get(card.key, solver.NOTHING)
            # A slice that a server has left is re-sliced or kept free, and so is no destination.
            busy = self._busy(card, self.moves if address else ())
            after = solver.with_slices(card.report.profiles, card.report.slices, busy, wished)
            idle = (after & wished if address and wished else after) - busy
            number += sum(not card.classes_of(p.profile_id).isdisjoint(classes) for p in idle)
        return number

    def _busy(self, card: ReportedCard, moves: Sequence[Migrate]) -> Layout:
        report = cards.for_planning(card).report
        leaving = [move.vf for move in moves if (move.host, move.card) == card.key]
        if Mark.VFIO in report.marks:
            return frozenset(solver.ordered(report.busy)[len(leaving) :]) | card.held
        starts = {h.start for h in report.holders if h.vf(card.address) not in leaving}
        return frozenset(place for place in report.slices if place.start in starts)

    def movers(self) -> Iterator[tuple[Migrate, MovableServer, Node]]:
        """Those that are known, each with its host. Other rules reject the rest."""
        for move in self.moves:
            mover, source = self.cloud.movable.get(move.server), self.nodes.get(move.host)
            if mover and source:
                yield move, mover, source

    def slices(self, mover: MovableServer, source: Node) -> tuple[HeldSlice, ...]:
        return moving.slices_of(mover, source, reports.hear(source, self.cloud.observed_at).cards)


def _stays_in_scope(forecast: _Forecast) -> Iterator[Violation]:
    for step in forecast.plan.steps:
        if isinstance(step, SetWish | Hold | Migrate):
            for host in (step.host, step.to) if isinstance(step, Migrate) else (step.host,):
                if not forecast.request.covers(host):
                    yield Violation(step, f"{host} is outside the scope.")


def _rests_on_what_was_seen(forecast: _Forecast) -> Iterator[Violation]:
    for step in forecast.plan.steps:
        # A card that is sick or drained is the very one to be emptied.
        if isinstance(step, Migrate) and forecast.request.emptying:
            continue
        if isinstance(step, SetWish | Hold | Migrate) and (
            (step.host, step.card) not in forecast.cards
        ):
            why = f"{step.host} {step.card} is out of service, has errors, or is not heard."
            is_a_destination = any(move.to == step.host for move in forecast.moves)
            yield Violation(step, why, is_a_destination)
    cloud = forecast.cloud
    for move in forecast.moves:
        if (
            cloud.hypervisors is None
            or cloud.aggregates is None
            or move.server not in cloud.movable
        ):
            yield Violation(move, f"Nova has not told all that binds server {move.server}.")


def _takes_no_card_of_another(forecast: _Forecast) -> Iterator[Violation]:
    for step in (step for step in forecast.plan.steps if isinstance(step, SetWish | Hold)):
        if (card := forecast.cards.get((step.host, step.card))) is None:
            continue
        if card.is_spoken_for:
            yield Violation(step, f"another admin, or balance, has asked for {card}.")
        elif isinstance(step, SetWish) and not card.can_change:
            yield Violation(step, f"{card} takes no layout now.")
        elif any(place.mask & solver.mask(step.slices) for place in card.free_held):
            yield Violation(step, f"a slice in that space of {card} is held.")


def _promises_a_project_only_what_lasts(forecast: _Forecast) -> Iterator[Violation]:
    for step in forecast.plan.steps:
        card = forecast.cards.get((step.host, step.card)) if isinstance(step, Hold) else None
        if card and (why := holding.against_a_project(forecast.hosts, card, forecast.project)):
            yield Violation(step, f"{card} cannot be held. {why}")


def _moves_each_once_and_to_its_end(forecast: _Forecast) -> Iterator[Violation]:
    steps, seen, most = forecast.plan.steps, set(), forecast.request.most_moves
    for step, following in zip(steps, (*steps[1:], None), strict=False):
        if isinstance(step, Migrate):
            if step.server in seen:
                yield Violation(step, f"server {step.server} would move twice.")
            if following != Confirm(step.server):
                yield Violation(step, f"nothing confirms the move of {step.server}.")
            seen.add(step.server)
    if len(seen) > most:
        why = f"that moves {count(len(seen), 'server')}, and at most {most} may move."
        yield Violation(forecast.moves[0], why)


def _moves_only_what_may_move(forecast: _Forecast) -> Iterator[Violation]:
    staying = forecast.request.staying
    for move, mover, source in forecast.movers():
        why = moving.why_no_plan_moves_it(forecast.cloud, mover, source, staying, live=move.live)
        if mover.server.status == "ACTIVE" and not (move.live or move.restarts):
            why = "It has been started, and the plan has shown no restart."
        slices = forecast.slices(mover, source)
        is_there = mover.server.node == move.host and any(h.card == move.card for h in slices)
        if not is_there or sorted(h.resource_class for h in slices) != sorted(move.classes):
            why = f"It no longer has its slice on {move.host} {move.card}."
        if why:
            yield Violation(move, f"server {move.server} cannot move. {why}")


def _moves_only_where_it_can_run(forecast: _Forecast) -> Iterator[Violation]:
    arriving: defaultdict[str, list[MovableServer]] = defaultdict(list)
    coming: Counter[tuple[str, str]] = Counter()
    for move, mover, source in forecast.movers():
        there, slices = forecast.on(move.to), forecast.slices(mover, source)
        coming.update((move.to, name) for name in move.classes)
        short = [n for n in move.classes if forecast.free(move.to, None, [n]) < coming[move.to, n]]
        if not there:
            why: str | None = "It is out of service, has errors, or is not heard."
        elif short:
            why = f"It has too few free slices of {short[0]}."
        else:
            why = moving.against_a_plan(
                forecast.hosts,
                mover,
                source,
                slices,
                there,
                live=move.live,
                any_driver=forecast.request.takes_any_driver,
            ) or moving.against_group(mover, there[0].node, arriving[move.to])
        arriving[move.to].append(mover)
        if why:
            yield Violation(move, f"server {move.server} cannot go to {move.to}. {why}", True)


def _reaches_its_goal(forecast: _Forecast) -> Iterator[Violation]:
    flavor = forecast.request.flavor
    for step in (step for step in forecast.plan.steps if isinstance(step, AwaitOffer)):
        card = forecast.cards.get((step.host, step.card)) if step.card else None
        if forecast.free(step.host, step.card, step.classes) < step.number:
            why = f"a server has landed on the wanted space of {step.subject}."
            yield Violation(step, why, step.card is None)
        elif card and flavor:
            hosts, name = forecast.hosts, step.classes[0]
            if against := scheduling.against_flavor(hosts, flavor, card.node, card.report, name):
                yield Violation(step, f"{flavor.name} cannot boot on {card}. {against}")
    goals = {(s.host, s.card) for s in forecast.plan.steps if isinstance(s, AwaitOffer)}
    if emptying := forecast.request.emptying:
        goals = {(emptying.host, emptying.card)}
    for move in forecast.moves:
        if not ((move.host, move.card) in goals or (emptying and (move.host, None) in goals)):
            yield Violation(move, f"the move of {move.server} frees no slice that is wanted.")


def _empties_all_that_it_is_to(forecast: _Forecast) -> Iterator[Violation]:
    goal, steps = forecast.request.emptying, forecast.plan.steps
    ends = [step for step in steps if isinstance(step, AwaitHost) and step.state == "empty"]
    if not (goal and ends):
        return
    if (node := forecast.nodes.get(goal.host)) is None:
        yield Violation(ends[0], f"Placement no longer has {goal.host}.")
        return
    providers = cards.gpu_providers(node, goal.card)
    held = (mover.held.get(p.uuid, {}) for _, mover, _ in forecast.movers() for p in providers)
    if sum(p.used for p in providers) - sum(sum(own.values()) for own in held) > goal.left:
        yield Violation(ends[0], f"{goal} has a server that the plan does not move.")
    service = (forecast.cloud.hypervisors or {}).get(node.uuid)
    is_closed = (service and service.is_shut) or any(isinstance(s, Disable) for s in steps)
    if not (goal.card or is_closed):
        yield Violation(ends[0], f"{goal} has been enabled again, and would fill up.")


def _closes_no_card_that_is_held(forecast: _Forecast) -> Iterator[Violation]:
    for step in (step for step in forecast.plan.steps if isinstance(step, Disable | AskDrain)):
        for card in forecast.on(step.host):
            is_meant = isinstance(step, Disable) or step.card == card.address
            if is_meant and (card.free_held or any(hold.project for hold in card.holds)):
                names = " and ".join(hold.name for hold in card.holds)
                why = f"has the hold {names}. Wait, or end it with nova-mig hold release."
                yield Violation(step, f"{card} {why if names else 'is being freed by make-room.'}")


def _leaves_each_host_its_cpu_and_ram(forecast: _Forecast) -> Iterator[Violation]:
    spent: defaultdict[str, Counter[str]] = defaultdict(Counter)
    flavor, nodes = forecast.request.flavor, forecast.nodes
    goals = [s for s in forecast.plan.steps if isinstance(s, AwaitOffer) and s.card]
    goals = [goal for goal in goals if goal.host in nodes]
    for goal in goals:
        each = specs.on_host(flavor, nodes[goal.host]) if flavor else {}
        spent[goal.host].update({name: n * goal.number for name, n in each.items()})
    for move, mover, source in forecast.movers():  # Only the flavor can count on what they leave.
        spent[move.host] -= Counter(mover.held.get(source.uuid, {}))
    for goal in goals:
        if flavor and (why := scheduling.against_size(nodes[goal.host], spent[goal.host])):
            yield Violation(goal, f"{flavor.name} cannot boot on {goal.host}. {why}")
    for move, mover, source in forecast.movers():
        if node := nodes.get(move.to):
            spent[move.to].update(moving.root_on(mover, source, node))
            if why := scheduling.against_size(node, spent[move.to]):
                yield Violation(move, f"server {move.server} cannot go to {move.to}. {why}", True)


def _moves_none_for_what_no_quota_allows(forecast: _Forecast) -> Iterator[Violation]:
    cloud, flavor, limits = forecast.cloud, forecast.request.flavor, forecast.cloud.limits
    if not (flavor and forecast.moves and limits and limits.complete):
        return
    for name in explain.limited(cloud, flavor):
        own = (value for (_, limited), (_, value) in limits.overrides.items() if limited == name)
        if limits.registered.get(name) == 0 and not any(own):
            why = f"every project's limit on {name} is 0. Raise one, or name the profile."
            yield Violation(forecast.moves[0], why)
        elif forecast.project and limits.of(forecast.project, name) == 0:
            yield Violation(forecast.moves[0], f"the project's limit on {name} is 0. Raise it.")


def _deletes_no_provider_in_use(forecast: _Forecast) -> Iterator[Violation]:
    cloud = forecast.cloud
    unused = {retired.uuid for retired in cloud.retired if not retired.consumers}
    unused.update(provider.uuid for provider in cloud.hostless_card_providers)
    ours = (provider for node in cloud.nodes for provider in node.card_providers)
    unused.update(provider.uuid for provider in ours if provider.is_silent(cloud.observed_at))
    for step in forecast.plan.steps:
        if isinstance(step, DeleteProvider) and step.uuid not in unused:
            yield Violation(step, f"{step.subject} is in use.")


def _deletes_no_class_in_use(forecast: _Forecast) -> Iterator[Violation]:
    cloud = forecast.cloud
    for step in (step for step in forecast.plan.steps if isinstance(step, DeleteClass)):
        name = step.subject
        users = [*(cloud.flavors or ()), *(server.flavor for server in cloud.servers or ())]
        if cloud.flavors is None or cloud.servers is None:
            yield Violation(step, f"Nova has not told who asks for {name}.")
        elif name in flavors.offered_classes(cloud):
            yield Violation(step, f"a provider still offers {name}.")
        elif asking := sorted({flavor.name for flavor in users if name in specs.asked(flavor)}):
            yield Violation(step, f"{', '.join(asking)} still ask for {name}.")


def _lowers_no_limit_unasked(forecast: _Forecast) -> Iterator[Violation]:
    limits = forecast.cloud.limits
    for step in (step for step in forecast.plan.steps if isinstance(step, SetLimit)):
        if limits is None or not limits.complete:
            yield Violation(step, "Keystone has not shown every limit.")
            continue
        now = limits.of(step.project or "", step.resource_class)
        shrinks = now is not None and (now == quota.UNLIMITED or step.after < now)
        if step.project and quota.is_first_limit(limits, step.project, step.resource_class):
            shrinks = step.after < limits.used.get((step.project, step.resource_class), 0)
        if shrinks and not forecast.request.may_shrink:
            yield Violation(step, f"that would lower the limit on {step.subject}.")


_RULES = (
    _stays_in_scope,
    _rests_on_what_was_seen,
    _takes_no_card_of_another,
    _promises_a_project_only_what_lasts,
    _moves_each_once_and_to_its_end,
    _moves_only_what_may_move,
    _reaches_its_goal,
    _empties_all_that_it_is_to,
    _closes_no_card_that_is_held,
    _moves_only_where_it_can_run,
    _leaves_each_host_its_cpu_and_ram,
    _moves_none_for_what_no_quota_allows,
    _deletes_no_provider_in_use,
    _deletes_no_class_in_use,
    _lowers_no_limit_unasked,
)
