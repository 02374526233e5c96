"""Moving one server through Nova's API, and following that to its end."""

import logging
import math
from collections import Counter
from dataclasses import replace

from nova_mig.errors import Error, Refused, StalePlan, Unavailable
from nova_mig.fleet import own_moves, servers
from nova_mig.fleet.actions import offers
from nova_mig.fleet.actions.action import OUTAGE_SECONDS, Action, NoDestination
from nova_mig.fleet.actions.offers import Watch
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Migration, Server
from nova_mig.model.fleet_plan import AwaitHost, AwaitOffer, Confirm, FleetStep, Migrate, Progress
from nova_mig.rules.channel import numbers
from nova_mig.systems.openstack.compute_api import ENDED
from nova_mig.systems.openstack.http import Declined, Rejected

LOG = logging.getLogger(__name__)
_LONGEST_SECONDS = 6 * 3600  # Nova's own limit for a live one grows with the server's RAM.
_WELL_ENDED = ("completed", "confirmed")
_HAS_ARRIVED = ("finished", "confirming", *_WELL_ENDED)


def _abandoned(migration: Migration) -> str:
    return (
        f"Nova has left the migration of {migration.server} as {migration.status}, and no longer "
        f"works on it. See openstack server event list {migration.server}"
    )


class _Abandonment:
    """A nova-compute that restarts during a move takes the server back, and ends no migration."""

    def __init__(self, observer: FleetObserver) -> None:
        self._timer, self._since = observer.timer, math.inf

    def is_clear(self, server: Server) -> bool:
        """Takes the server at each look that finds its move not yet over."""
        now = self._timer.monotonic()
        self._since = math.inf if server.moving else min(self._since, now)
        return now - self._since > OUTAGE_SECONDS


def is_as_judged(watch: Watch, step: Migrate) -> bool:
    try:
        return watch.observer.compute.server(step.server) in watch.judged
    except Unavailable:
        return False


class Migrating(Action):
    """One that joins others under way rests on the look before them."""

    outage = OUTAGE_SECONDS

    def __init__(self, watch: Watch, step: Migrate, seconds: float, *, joins: bool) -> None:
        self._joins = joins
        self._watch, self._step, self.seconds, self._patience = watch, step, seconds, seconds
        self._observer, self._compute = watch.observer, watch.observer.compute
        self._earlier: set[str] | None = None  # The server's migrations before we first asked.
        self._first_asked_at = self._asked_at = 0.0
        self._request: str | None = None  # Once Nova is known to have taken it.
        self.migration: Migration | None = None
        self._abandonment = _Abandonment(watch.observer)

    @property
    def has_claimed(self) -> bool:
        return bool(self.migration and self.migration.destination)

    def progress(self) -> Progress:
        if self._earlier is not None and (progress := self._follow()):
            return progress
        self.is_in_flight, self.seconds = False, self._patience
        self.late = "" if self._joins and self._earlier is None else self._why_not_yet()
        return Progress.PENDING if self.late else Progress.DUE

    def _why_not_yet(self) -> str:
        """Rule F2. No server is restarted unless all that is left of the plan would still work."""
        watch, step = self._watch, self._step
        moves = watch.plan.moves[watch.plan.moves.index(step) :]
        goals: list[AwaitOffer | AwaitHost] = [
            s for s in watch.plan.steps if isinstance(s, AwaitOffer) and s.card
        ]
        goals += (s for s in watch.plan.steps if isinstance(s, AwaitHost))
        cloud = watch.look([*(goal.host for goal in goals), *(move.to for move in moves)])
        cloud = replace(watch.with_services(cloud), aggregates=self._compute.aggregates())
        nodes = {node.name: node for node in cloud.nodes}
        if why := watch.why_not_settled(cloud):
            return why
        finder = servers.Finder(self._observer)
        found = [finder.read(m.server, nodes[m.host]) for m in moves if m.host in nodes]
        now = {mover.server.uuid: mover.server for mover in found if mover}
        for server in (server for server in now.values() if server.moving):
            return f"server {server.uuid} stays busy with a task."
        due = [move for move in moves if move.server in now and now[move.server].node == move.host]
        left: list[FleetStep] = [s for move in due for s in (move, Confirm(move.server))]
        watch.require_safe(replace(cloud, movable=finder.found), [*left, *goals])
        if step not in due:
            raise StalePlan("it has left by itself.")
        for (host, name), number in Counter((m.to, n) for m in due for n in m.classes).items():
            if offers.free_on(nodes[host], AwaitOffer(host, None, (name,), number)) < number:
                return f"Nova does not offer {name} on {host}. Audit that host."
        watch.judged = [now[move.server] for move in due]
        return ""

    def take(self) -> None:
        step, wishes, is_first = self._step, self._watch.wishes, self._earlier is None
        if (step.host, step.card) in wishes.working:  # By this, a rerun knows the move for its own.
            wishes.renew((step.host, step.card), numbers.fingerprint(step.server))
        if is_first:
            self._earlier = {
                m.uuid for m in self._compute.all_migrations(instance_uuid=step.server)
            }
            self._first_asked_at = self._observer.now()
            LOG.info("Moving %s to %s.", step.server, step.to)
        host = self._watch.service_of(step.to)
        how = {"host": host, "block_migration": "auto"} if step.live else {"host": host}
        self._asked_at, self.is_in_flight = self._observer.now(), True
        self.seconds, self.late = _LONGEST_SECONDS, "it does not end."
        try:
            self._request = self._compute.act(
                step.server, "os-migrateLive" if step.live else "migrate", how
            )
        except Declined as error:
            if not is_first:  # The request whose answer was lost may have come through after all.
                raise
            self.is_in_flight = False
            said = f"Nova does not move {step.server} to {step.to}: {error.detail or error}"
            if isinstance(error, Rejected):  # As for a host of another cell.
                raise NoDestination(said, step.to, step.server) from None
            raise Refused(said) from None

    def _migrations(self) -> list[Migration]:
        return self._compute.migrations(instance_uuid=self._step.server)

    def _follow(self) -> Progress | None:
        """None if Nova has never had our request."""
        step, earlier = self._step, self._earlier or set()
        new = (m for m in self._migrations() if m.uuid not in earlier)
        if self._request is None:  # Then someone else may have been quicker.
            new = (migration for migration in new if own_moves.is_by_us(self._observer, migration))
        listed = next((m for m in new if own_moves.is_that_of(m, step, self._first_asked_at)), None)
        self.migration = listed or self.migration
        if listed and listed.status in _HAS_ARRIVED:
            return Progress.DONE
        if (server := self._compute.server(step.server)) is None:
            self.is_in_flight = False
            raise StalePlan("it has been deleted meanwhile.")
        if listed and listed.status not in ENDED:
            if not self._abandonment.is_clear(server):
                return Progress.PENDING
            self.is_in_flight = False
            raise Error(_abandoned(listed))
        is_early = self._observer.now() - self._asked_at < OUTAGE_SECONDS
        if server.moving or (not listed and (self.migration or is_early)):
            return Progress.PENDING
        if not listed and self._request is None:
            return None
        if not listed and server.node != step.host:  # A list has left it out.
            return Progress.PENDING
        self.is_in_flight = False
        why = self._compute.why_a_move_failed(step.server, self._request or "")
        ending = f"ended as {listed.status}" if listed else "never began"
        said = f"the migration of {step.server} to {step.to} {ending}: {why}."
        if server.status == "ERROR" or server.node != step.host:
            raise Error(f"{said} It is {server.status}. See openstack server show {step.server}")
        raise NoDestination(said, step.to, step.server)


class Confirming(Action):
    outage, seconds, late = OUTAGE_SECONDS, _LONGEST_SECONDS, "it does not end."

    def __init__(self, observer: FleetObserver, server: str, migration: str | None) -> None:
        self._observer, self._server, self._migration = observer, server, migration
        self.is_in_flight, self._abandonment = True, _Abandonment(observer)

    def progress(self) -> Progress:
        compute, name = self._observer.compute, self._server
        listed = compute.migrations(instance_uuid=name) if self._migration else []
        migration = next((each for each in listed if each.uuid == self._migration), None)
        server = compute.server(name)
        # Only a 404 says that it is deleted. The list can lack a cell.
        if self._migration is None or server is None:
            raise StalePlan("there is no move to end.")
        if migration is None:
            return Progress.PENDING
        if migration.status == "finished" and server.status == "VERIFY_RESIZE":
            return Progress.DUE
        if migration.status not in ENDED:
            if self._abandonment.is_clear(server):
                raise StalePlan(_abandoned(migration))
            return Progress.PENDING
        if server.status == "ERROR":
            why = compute.why_a_move_failed(name, "")
            raise Error(f"server {name} is in ERROR: {why}. See openstack server show {name}")
        if migration.status not in _WELL_ENDED:
            raise StalePlan(f"its migration has ended as {migration.status}.")
        if self._observer.placement.held_by(migration.uuid):  # Nova frees that a moment later.
            if self._abandonment.is_clear(server):
                raise Error(f"{name} has moved, but Nova keeps its former slice. Audit the fleet.")
            return Progress.PENDING
        LOG.info("Moved %s.", name)
        return Progress.DONE

    def take(self) -> None:
        self._observer.compute.act(self._server, "confirmResize", None)
