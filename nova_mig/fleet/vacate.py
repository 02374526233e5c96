"""From a host or a card to the plan that empties it."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nova_mig.errors import BadInput, Error, Refused
from nova_mig.fleet import pool, saved_plan, servers
from nova_mig.fleet.moving_run import MovingRun, Refusals
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.pool import Pool
from nova_mig.fleet.record import Record
from nova_mig.model.address import PciAddress
from nova_mig.model.channel import Mark, Wish
from nova_mig.model.cloud import Cloud, Migration, Node, Server
from nova_mig.model.fleet_plan import FleetPlan, FleetStep, Request
from nova_mig.rules.fleet.plan import cards, rehoming, room_steps, vacating
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.rehoming import MayMove, Rehoming
from nova_mig.rules.fleet.plan.room_steps import Times
from nova_mig.rules.fleet.plan.vacating import Occupants, Stay


def node_named(cloud: Cloud, name: str) -> Node:
    """By its hypervisor's name, or else by its service's."""
    known = cloud.hypervisors or {}
    nodes = [node for node in cloud.nodes if node.uuid in known]
    found = [node for node in nodes if node.name == name]
    found = found or [node for node in nodes if known[node.uuid].service_host == name]
    if len(found) != 1:
        raise BadInput(f"Nova has no compute node {name}. See openstack hypervisor list.")
    return found[0]


@dataclass(frozen=True)
class Proposal:
    pool: Pool
    found: Rehoming
    stays: list[Stay]
    without_gpu: list[Server]
    by_hand: list[PciAddress]  # Cards that no agent will drain.
    plan: FleetPlan

    @property
    def cloud(self) -> Cloud:
        return self.pool.cloud

    @property
    def stuck(self) -> list[Stay]:
        return [stay for stay in self.stays if not stay.is_excluded]


def _is_changing(card: ReportedCard) -> bool:
    is_asked = isinstance(card.wish, Wish) and not card.wish.purpose
    return is_asked or Mark.RESLICING in card.report.marks


class Vacater(MovingRun):
    """ways says whether live, for each way in which a running server may go."""

    def __init__(
        self,
        observer: FleetObserver,
        request: Request,
        times: Times,
        record: Record,
        ways: tuple[bool, ...],
        *,
        is_partial: bool,
        stop: threading.Event,
    ) -> None:
        super().__init__(observer, request, times, record)
        self._ways, self._is_partial, self._stop = ways, is_partial, stop

    def _occupants(
        self,
        node: Node,
        card: PciAddress | None,
        finder: servers.Finder,
        leaving: Sequence[Migration],
    ) -> Occupants:
        observer, held = self._observer, Counter[str]()
        for provider in (p for p in cards.gpu_providers(node, card) if p.allocated):
            for consumer, amounts in observer.placement.allocations(provider.uuid).items():
                held[consumer] += sum(amounts.values())
        going = {key for migration in leaving for key in (migration.uuid, migration.server)}
        found = {key: finder.read(key, node) for key in sorted(held.keys() - going)}
        listed = observer.compute.servers(node.name)
        return Occupants(
            node,
            card,
            tuple(filter(None, found.values())),
            {key: held[key] for key, mover in found.items() if mover is None},
            tuple(s for s in listed if s.node == node.name and s.uuid not in {*held, *going}),
        )

    def propose(
        self, cloud: Cloud, may_move: MayMove | None = None, leaving: Sequence[Migration] = ()
    ) -> Proposal:
        """A card that balance is changing at that moment may be just what a server lacks."""
        turns = self._turns(self._stop)
        while True:
            proposal = self._propose(cloud, may_move, leaving)
            is_passing = proposal.found.homeless and any(map(_is_changing, proposal.pool.cards))
            if not (is_passing and next(turns, False)):
                return proposal
            cloud = pool.with_all_hosts(self._observer, self._observer.all_trees())

    def _propose(
        self, cloud: Cloud, may_move: MayMove | None, leaving: Sequence[Migration]
    ) -> Proposal:
        """leaving has moves under way, whose servers count as gone."""
        request, goal, finder = (
            self.request,
            self.request.emptying,
            servers.Finder(self._observer),
        )
        assert goal
        node = node_named(cloud, goal.host)
        occupants = self._occupants(node, goal.card, finder, leaving)
        cloud = replace(cloud, movable=finder.found)
        leavers, stays, plain = vacating.sort_out(cloud, occupants, request.staying, self._ways)
        seen = pool.gather(cloud, request)
        others = (cards.for_planning(card) for card in seen.cards if card.node is not node)
        found = rehoming.Search(
            cloud,
            others if leavers else (),
            may_move,
            preferred=request.preferred,
            any_driver=request.takes_any_driver,
        ).run(leavers)
        stays += vacating.without_a_home(found, goal.card)
        request = vacating.consenting(request, stays, is_partial=self._is_partial)
        plan = vacating.plan(cloud, request, node, found, self._times.working)
        by_hand = [
            c for c, accepts in vacating.to_drain(cloud, node, goal.card).items() if not accepts
        ]
        return Proposal(seen, found, stays, plain, by_hand, plan)

    def propose_within(
        self, cloud: Cloud, saved: Sequence[FleetStep], leaving: Sequence[Migration]
    ) -> tuple[Proposal, Error | None]:
        """Rule F3. The saved plan's own choices, and why they will not do."""
        kept = self.propose(cloud, room_steps.within(saved).may_move, leaving)
        if kept.found.homeless and not self._is_partial:
            leaver = next(iter(kept.found.homeless))
            return kept, Refused(f"the plan has no way for {leaver.uuid} now. Make a new plan.")
        return kept, saved_plan.exceeded(kept.plan, saved)

    def elsewhere(self, first: FleetPlan, cloud: Cloud, refused: Refusals) -> Proposal | None:
        """For the servers that were shown, and with no restart that was not."""
        shown = {move.server: move for move in first.moves}
        other = self.propose(
            cloud,
            lambda server, card, _: server in shown and (server, card.node.name) not in refused,
        )
        if any(move.restarts and not shown[move.server].restarts for move in other.plan.moves):
            return None
        return None if other.stuck and not self._is_partial else other
