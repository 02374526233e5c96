"""From a need for slices to a plan, and through the executor with it."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nova_mig.errors import Error, Refused, Unavailable
from nova_mig.fleet import pool, saved_plan, servers
from nova_mig.fleet.moving_run import MovingRun, Refusals
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.pool import Pool
from nova_mig.fleet.record import Record
from nova_mig.model.cloud import Cloud, Limits, Migration, MovableServer, Node
from nova_mig.model.fleet_plan import FleetPlan, FleetStep, Request
from nova_mig.model.placement import Provider
from nova_mig.rules.fleet.plan import cards, room, room_steps
from nova_mig.rules.fleet.plan.room import Bounds, Need, RoomPlan
from nova_mig.rules.fleet.plan.room_steps import Times
from nova_mig.systems.openstack.identity import Identity

LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Proposal:
    pool: Pool
    search: room.Search
    found: RoomPlan | None
    plan: FleetPlan  # Without a way, it has no step.

    @property
    def cloud(self) -> Cloud:
        return self.pool.cloud


class RoomMaker(MovingRun):
    def __init__(
        self, observer: FleetObserver, request: Request, need: Need, times: Times, record: Record
    ) -> None:
        super().__init__(observer, request, times, record)
        self._need = need

    def propose(
        self, cloud: Cloud, bounds: Bounds = room.UNBOUNDED, leaving: Sequence[Migration] = ()
    ) -> Proposal:
        """leaving has moves under way, whose slices count as free."""
        observer, request = self._observer, self.request
        freed = {key for migration in leaving for key in observer.placement.held_by(migration.uuid)}
        finder, seen = servers.Finder(observer), pool.gather(cloud, request)
        candidates = [cards.for_planning(card, freed) for card in seen.cards]

        def lookup(node: Node, provider: Provider) -> list[MovableServer]:
            if cloud.hypervisors is None or cloud.aggregates is None:
                cause = observer.unchecked[-1].reason
                raise Unavailable(f"servers are in the way, and Nova cannot be asked: {cause}")
            return finder(node, provider)

        search = room.Search(cloud, candidates, self._need, lookup, bounds)
        found = search.run()
        limits = self._limits if found and found.moves and request.flavor else None
        seen = replace(seen, cloud=replace(cloud, movable=finder.found, limits=limits))
        if found is None:
            return Proposal(seen, search, None, FleetPlan(request, ()))
        return Proposal(
            seen,
            search,
            found,
            room_steps.plan(cloud, request, self._need, found, self._times, candidates),
        )

    @functools.cached_property
    def _limits(self) -> Limits | None:
        try:
            return Identity(self._observer.api).limits()
        except Error as error:
            LOG.warning("nova-mig: quotas are not taken into account: %s", error)
            return None

    def propose_within(
        self, cloud: Cloud, saved: Sequence[FleetStep], leaving: Sequence[Migration]
    ) -> tuple[Proposal, Error | None]:
        """Rule F3. The saved plan's own choices. Or else the best way, and why not that."""
        best = self.propose(cloud, leaving=leaving)
        kept = self.propose(cloud, room_steps.within(saved), leaving)
        if kept.plan.moves and best.found and not best.plan.moves:
            return best, Refused("no server has to move any more. Make a new plan.")
        chosen = kept if kept.found else best
        return chosen, saved_plan.exceeded(chosen.plan, saved)

    def elsewhere(self, first: RoomPlan, cloud: Cloud, refused: Refusals) -> Proposal | None:
        other = self.propose(cloud, room_steps.elsewhere(first, refused))
        return other if other.found else None
