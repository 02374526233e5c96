"""From a need for slices to a plan, and through the executor with it."""

import functools
import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nova_mig.errors import Error, Refused, Unavailable
from nova_mig.fleet import apply, own_moves, pool, servers
from nova_mig.fleet.actions.action import NoDestination
from nova_mig.fleet.apply import Unfinished
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.pool import Pool
from nova_mig.fleet.record import Record
from nova_mig.fleet.site import FleetSite
from nova_mig.model.cloud import Cloud, Limits, Migration, MovableServer, Node
from nova_mig.model.fleet_plan import Confirm, FleetOutcome, FleetPlan, FleetStep, Request
from nova_mig.model.placement import Provider
from nova_mig.rules.fleet.audit import explain
from nova_mig.rules.fleet.plan import cards, room, room_steps
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.room import Bounds, Need, RoomPlan
from nova_mig.rules.fleet.plan.room_steps import Times
from nova_mig.systems.openstack.identity import Identity

LOG = logging.getLogger(__name__)
_MOST_TRIES = 5
_SETTLING_SECONDS, _POLL_SECONDS = 120, 2


@dataclass(frozen=True)
class Proposal:
    pool: Pool
    search: room.Search
    found: RoomPlan | None
    plan: FleetPlan  # Without a way, it only ends what earlier runs have left.


class RoomMaker:
    """A dry run and a real one plan alike. Only the latter is given to carry_out."""

    def __init__(
        self, observer: FleetObserver, request: Request, need: Need, times: Times, record: Record
    ) -> None:
        self._observer, self._request, self._need = observer, request, need
        self._times, self._record = times, record
        self.outcome = FleetOutcome()  # Of every plan so far.

    def unfinished(self, cloud: Cloud) -> list[Migration]:
        return own_moves.unfinished(
            self._observer, cloud, self._request, self._record.own_entries()
        )

    def propose(
        self, cloud: Cloud, bounds: Bounds = room.UNBOUNDED, leaving: Sequence[Migration] = ()
    ) -> Proposal:
        """leaving has moves under way, whose slices count as free."""
        observer, request = self._observer, self._request
        freed = {key for migration in leaving for key in observer.placement.held_by(migration.uuid)}
        finder, seen = servers.Finder(observer), pool.gather(cloud, request)
        candidates = [cards.up_to_date(card, freed) for card in seen.cards]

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
            left = tuple(room_steps.leftovers(cloud, request))
            return Proposal(seen, search, None, FleetPlan(request, left))
        return Proposal(
            seen, search, found, room_steps.plan(cloud, request, self._need, found, self._times)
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
        for step in room_steps.beyond(chosen.plan, saved):
            why = f"the cloud now needs a step that the plan lacks: {step.action} {step.subject}."
            return chosen, Refused(f"{why} Make a new plan.")
        return chosen, None

    def _apply(
        self, site: FleetSite, plan: FleetPlan, stop: threading.Event | None
    ) -> FleetOutcome:
        outcome = apply.apply(site, plan, self._record, stop)
        self.outcome.results += outcome.results
        return outcome

    def _site(self, cloud: Cloud, plan: FleetPlan) -> FleetSite:
        return FleetSite(self._observer, cloud, plan, self._times.wait)

    def finish(
        self, cloud: Cloud, moves: Sequence[Migration], stop: threading.Event
    ) -> list[Exception]:
        """Sees an earlier run's moves to their end."""
        for migration in moves:
            LOG.info("Following the migration of %s, which has begun.", migration.server)
        plan = FleetPlan(self._request, tuple(Confirm(m.server, m.uuid) for m in moves))
        site = self._site(cloud, plan)
        ours = (p for p, wish in room_steps.own_wishes(cloud, self._request) if wish.is_working)
        site.wishes.adopt(((p.host, p.card) for p in ours), self._times.working)
        return self._apply(site, plan, stop).failures

    def give_up(self, proposal: Proposal) -> list[Exception]:
        """There is no way. Unless that is for a passing task, it ends an earlier run's wishes."""
        cloud, plan = proposal.pool.cloud, proposal.plan
        if any(mover.server.moving for mover in cloud.movable.values()):
            return []
        return self._apply(self._site(cloud, plan), plan, None).failures

    def once_settled(self, cloud: Cloud, stop: threading.Event) -> Cloud:
        """A card in the middle of an earlier run's work can look hopeless for a pass or two."""
        timer = self._observer.timer
        limit = timer.monotonic() + min(self._times.wait, _SETTLING_SECONDS)
        while self._is_in_flux(cloud) and timer.monotonic() < limit:
            if timer.wait(stop, _POLL_SECONDS):
                break
            cloud = pool.read(self._observer)
        return cloud

    def _is_in_flux(self, cloud: Cloud) -> bool:
        ours = [p for p, wish in room_steps.own_wishes(cloud, self._request) if wish.is_working]
        sound = {card.key: card for card in pool.gather(cloud, self._request).cards} if ours else {}
        serving = {node.name for node in cloud.nodes if explain.in_service(cloud, node)}
        for card in (sound.get((p.host, p.card)) for p in ours if p.host in serving):
            if card is None or cards.is_in_flux(card) or self._has_an_ending_move(card):
                return True
        return False

    def _has_an_ending_move(self, card: ReportedCard) -> bool:
        """Nova frees a migration's slice a moment after it calls that over, or since our look."""
        observer, vfs = self._observer, card.in_the_way(card.wished)
        for provider in (provider for provider in card.providers if provider.vf in vfs):
            if not any(map(observer.compute.server, observer.placement.consumers(provider.uuid))):
                return True
        return False

    def carry_out(
        self,
        proposal: Proposal,
        stop: threading.Event,
        show: Callable[[Proposal], None] | None,
    ) -> tuple[Proposal, list[Exception]]:
        """Returns the last that was tried. With show, other destinations are shown and tried."""
        first, refused = proposal.found, set[tuple[str, str]]()
        assert first
        for tries_left in reversed(range(_MOST_TRIES)):
            site = self._site(proposal.pool.cloud, proposal.plan)
            outcome = self._apply(site, proposal.plan, stop)
            failure = outcome.failures[-1] if outcome.is_cut_short else None
            # After the latter the wishes stay, by which the next run finds that migration.
            if failure is None or isinstance(failure, Unfinished):
                return proposal, outcome.failures
            if not (show and tries_left and isinstance(failure, NoDestination)):
                break
            going = [failure.server] if failure.server else [m.server for m in proposal.plan.moves]
            refused.update((server, failure.host) for server in going)
            if (other := self._elsewhere(room_steps.elsewhere(first, refused), stop)) is None:
                break
            LOG.warning("nova-mig: %s Trying another destination.", failure)
            show(proposal := other)
        back = self._apply(site, room_steps.way_back(proposal.plan), None)
        return proposal, [*outcome.failures, *back.failures]

    def _elsewhere(self, bounds: Bounds, stop: threading.Event) -> Proposal | None:
        try:
            other = self.propose(self.once_settled(pool.read(self._observer), stop), bounds)
            apply.require_safe(other.pool.cloud, other.plan)
        except Error as error:
            LOG.warning("nova-mig: no other destination can be tried: %s", error)
            return None
        return other if other.found else None
