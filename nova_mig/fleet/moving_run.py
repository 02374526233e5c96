"""What make-room and vacate share: an earlier run's moves, and trying other destinations."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

from nova_mig.errors import Error
from nova_mig.fleet import apply, own_moves, polling, pool
from nova_mig.fleet.actions.action import NoDestination, Overtaken
from nova_mig.fleet.apply import Unfinished
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.record import Record
from nova_mig.fleet.site import FleetSite
from nova_mig.model.cloud import Cloud, Migration
from nova_mig.model.fleet_plan import Confirm, FleetOutcome, FleetPlan, Request
from nova_mig.rules.fleet.audit import explain
from nova_mig.rules.fleet.plan import cards, room_steps
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.room_steps import Times

LOG = logging.getLogger(__name__)
_SETTLING_SECONDS = 120
Refusals = set[tuple[str, str]]  # Each is a server and a host.


class Proposed(Protocol):
    @property
    def cloud(self) -> Cloud: ...
    @property
    def plan(self) -> FleetPlan: ...


P = TypeVar("P", bound=Proposed)


class MovingRun:
    """A dry run and a real one plan alike. Only the latter is given to carry_out."""

    def __init__(
        self, observer: FleetObserver, request: Request, times: Times, record: Record
    ) -> None:
        self._observer, self.request = observer, request
        self._times, self._record = times, record
        self.outcome = FleetOutcome()  # Of every plan so far.

    def unfinished(self, cloud: Cloud) -> list[Migration]:
        return own_moves.unfinished(self._observer, cloud, self.request, self._record.own_entries())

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
        plan = FleetPlan(self.request, tuple(Confirm(m.server, m.uuid) for m in moves))
        site = self._site(cloud, plan)
        ours = (p for p, _ in room_steps.own_wishes(cloud, self.request))
        site.wishes.adopt(((p.host, p.card) for p in ours), self._times.working)
        return self._apply(site, plan, stop).failures

    def _turns(self, stop: threading.Event) -> Iterator[bool]:
        return polling.turns(self._observer.timer, min(self._times.wait, _SETTLING_SECONDS), stop)

    def once_settled(self, cloud: Cloud, stop: threading.Event) -> Cloud:
        """A card in the middle of an earlier run's work can look hopeless for a pass or two."""
        turns = self._turns(stop)
        while self._is_in_flux(cloud) and next(turns, False):
            cloud = pool.read(self._observer)
        return cloud

    def _is_in_flux(self, cloud: Cloud) -> bool:
        ours = [p for p, _ in room_steps.own_wishes(cloud, self.request)]
        sound = {card.key: card for card in pool.gather(cloud, self.request).cards} if ours else {}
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

    def give_up(self, cloud: Cloud) -> list[Exception]:
        """There is no way. Unless that is for a passing task, it ends an earlier run's wishes."""
        if any(mover.server.moving for mover in cloud.movable.values()):
            return []
        plan = FleetPlan(self.request, tuple(room_steps.leftovers(cloud, self.request)))
        return self._apply(self._site(cloud, plan), plan, None).failures

    def carry_out(
        self,
        proposal: P,
        stop: threading.Event,
        elsewhere: Callable[[Cloud, Refusals], P | None],
        show: Callable[[P], None],
        more_tries: int,
    ) -> tuple[P, list[Exception]]:
        """Returns the last that was tried. elsewhere plans the rest without some destinations."""
        refused = Refusals()
        for tries_left in reversed(range(more_tries + 1)):
            site = self._site(proposal.cloud, proposal.plan)
            outcome = self._apply(site, proposal.plan, stop)
            failures = outcome.failures
            # After the latter the wishes stay, by which the next run finds that migration.
            if not outcome.is_cut_short or any(isinstance(f, Unfinished) for f in failures):
                return proposal, failures
            closed = [failure for failure in failures if isinstance(failure, NoDestination)]
            if not (tries_left and all(isinstance(f, NoDestination | Overtaken) for f in failures)):
                break
            for failure in closed:
                going = (
                    [failure.server] if failure.server else [m.server for m in proposal.plan.moves]
                )
                refused.update((server, failure.host) for server in going)
            try:
                other = elsewhere(self.once_settled(pool.read(self._observer), stop), refused)
                if other is None:
                    break
                apply.require_safe(other.cloud, other.plan)
            except Error as error:
                LOG.warning("nova-mig: no other destination can be tried: %s", error)
                break
            for cause in failures:
                LOG.warning("nova-mig: %s Trying another destination.", cause)
            show(proposal := other)
        back = self._apply(site, room_steps.way_back(proposal.plan), None)
        return proposal, [*failures, *back.failures]
