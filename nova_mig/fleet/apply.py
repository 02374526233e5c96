"""The one executor of the admin's commands: it verifies a plan, and takes and records its steps."""

import logging
import threading
from collections.abc import Generator, Iterator

from nova_mig.errors import Error, Refused, StalePlan, Unavailable
from nova_mig.fleet.actions.action import Action
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.record import Record
from nova_mig.fleet.site import FleetSite
from nova_mig.model.cloud import Cloud
from nova_mig.model.fleet_plan import (
    UNFINISHED,
    AskDrain,
    AskUndrain,
    AwaitHost,
    AwaitOffer,
    Confirm,
    DeleteFlavor,
    Disable,
    EndHold,
    FleetEntry,
    FleetOutcome,
    FleetPlan,
    FleetStep,
    Hold,
    MakeFlavor,
    Migrate,
    Progress,
    Release,
    Request,
    Result,
    SetWish,
    State,
)
from nova_mig.rules.fleet.plan import verify
from nova_mig.rules.slices import notation
from nova_mig.systems.openstack.http import Conflict, Declined

LOG = logging.getLogger(__name__)
_POLL_SECONDS = 1
_ATTEMPTS = 5


class Unfinished(Unavailable):
    """A migration has begun, and we cannot follow it to its end."""


class _Stopped(Refused):
    """By a signal."""


def refusal(cloud: Cloud, plan: FleetPlan) -> Refused | None:
    violations = verify.verify(cloud, plan)
    return Refused(f"{violations[0].why} Nothing was changed.") if violations else None


def require_safe(cloud: Cloud, plan: FleetPlan) -> None:
    if error := refusal(cloud, plan):
        raise error


def run(
    observer: FleetObserver, cloud: Cloud, plan: FleetPlan, folder: str | None, *, really: bool
) -> FleetOutcome:
    """For a plan that waits for nothing. A dry run is judged as a real one is."""
    if really:
        return apply(FleetSite(observer, cloud, plan), plan, Record(folder, observer, plan.request))
    require_safe(cloud, plan)
    return FleetOutcome([Result(step) for step in plan.steps])


def apply(
    site: FleetSite, plan: FleetPlan, record: Record, stop: threading.Event | None = None
) -> FleetOutcome:
    """A failure stops only what depends on it."""
    require_safe(site.cloud, plan)
    if plan.steps:
        record.require_writable()
    run = _Run(site, plan, record, stop or threading.Event())
    run.take_all()
    return run.outcome


def _is_needed_by_the_rest(step: FleetStep, request: Request) -> bool:
    if isinstance(step, SetWish):  # Each of balance's stands alone.
        return bool(request.purpose)
    if isinstance(step, DeleteFlavor):
        return step.is_in_force
    closes = isinstance(step, Disable | AskDrain | AskUndrain | AwaitHost)
    return closes or isinstance(step, AwaitOffer | Migrate | Confirm | Hold | MakeFlavor)


class _Run:
    """One step after another. Only a move, with its confirmation, may go on beside others."""

    def __init__(
        self, site: FleetSite, plan: FleetPlan, record: Record, stop: threading.Event
    ) -> None:
        self._site, self._plan, self._record, self._stop = site, plan, record, stop
        self.outcome = FleetOutcome([Result(step) for step in plan.steps])

    def take_all(self) -> None:
        steps, number = self._plan.steps, 0
        running: list[Iterator[bool]] = []
        begun: list[FleetStep] = []  # Since none was running.
        while running or (number < len(steps) and not self.outcome.is_cut_short):
            begun = begun if running else []
            if not running or (number < len(steps) and self._may_join(steps[number], begun)):
                size = 2 if isinstance(steps[number], Migrate) else 1
                new = self._take(range(number, number + size), joins=bool(running))
                begun.append(steps[number])
                number += size
                running += [new] if next(new, False) else []
            else:
                self._site.wishes.keep_alive()
                self._site.observer.timer.wait(self._stop, _POLL_SECONDS)
                running = [each for each in running if next(each, False)]

    def _may_join(self, step: FleetStep, begun: list[FleetStep]) -> bool:
        is_full = len(begun) >= self._plan.request.moves_at_once
        if is_full or self.outcome.is_cut_short or self._stop.is_set():
            return False
        return self._site.may_join(step, begun)

    def _take(self, numbers: range, *, joins: bool) -> Iterator[bool]:
        """Yields each time that it has to wait."""
        for number in numbers:
            step = self._plan.steps[number]
            action = self._site.action(step, joins=joins)
            result = yield from _Taking(self._site, step, action, self._record, self._stop).run()
            self.outcome.results[number] = result
            is_fatal = _is_needed_by_the_rest(step, self._plan.request) or isinstance(
                result.error, _Stopped
            )
            if result.state is State.FAILED and is_fatal:
                self.outcome.is_cut_short = True
                return


class _Taking:
    def __init__(
        self,
        site: FleetSite,
        step: FleetStep,
        action: Action,
        record: Record,
        stop: threading.Event,
    ) -> None:
        self._site, self._step, self._record, self._stop = site, step, record, stop
        self._timer, self._action = site.observer.timer, action
        self._entry: FleetEntry | None = None

    def run(self) -> Generator[bool, None, Result]:
        step = self._step
        try:
            yield from self._carry_out(self._action)
            result = Result(step, State.DONE)
        except StalePlan as error:
            result = Result(step, State.SKIPPED, error)
        except Error as error:
            result = Result(step, State.FAILED, self._explained(error))
        ending = UNFINISHED if isinstance(result.error, Unfinished) else result.state.value
        ending += f": {result.error}" if result.error else ""
        self._record.end(self._entry or self._new_entry(), ending)
        if isinstance(step, SetWish) and step.kind != "once" and result.state is State.DONE:
            LOG.info("Asked %s for %s.", step.subject, notation.spell(step.slices))
        return result

    def _new_entry(self) -> FleetEntry:
        step, wish = self._step, self._site.wishes.id
        if isinstance(step, Release) and step.goes_back:
            return self._record.entry(step, wish + 1)
        if isinstance(step, EndHold):
            return self._record.entry(step, step.id)
        if isinstance(step, Hold):
            return self._record.entry(step, self._site.request.hold_id)
        is_a_wish = isinstance(step, SetWish | Release | AskDrain | AskUndrain)
        return self._record.entry(step, wish if is_a_wish else None)

    def _explained(self, error: Error) -> Error:
        if self._action.is_in_flight and isinstance(error, Unavailable | _Stopped):
            return Unfinished(
                f"the migration of {self._step.subject} may still be under way: {error} Run this "
                "again to follow and confirm it."
            )
        if isinstance(self._step, Release):
            return Unavailable(f"the wish for {self._step.subject} stays until it expires: {error}")
        return error

    def _carry_out(self, action: Action) -> Iterator[bool]:
        """Rule F4. Whatever became of a request, the next look decides."""
        trouble = Unavailable(
            f"{self._step.subject}: the cloud took the change, but does not show it."
        )
        for _ in range(_ATTEMPTS):
            if (yield from self._wait(action)) is Progress.DONE:
                return
            if self._entry is None:
                entry = self._new_entry()
                # What is under way must end, also on a disk that has filled up since.
                self._record.append(
                    entry, must=not isinstance(self._step, Confirm | Hold | EndHold | Release)
                )
                self._entry = entry
            try:
                action.take()
            except Unavailable as error:
                trouble = error
                if isinstance(error, Declined) and not isinstance(error, Conflict):
                    break
        if (yield from self._wait(action)) is not Progress.DONE:
            raise trouble

    def _wait(self, action: Action) -> Generator[bool, None, Progress]:
        """A service that is away for a moment ends nothing."""
        began = heard = self._timer.monotonic()
        while True:
            if self._stop.is_set():
                raise _Stopped("stopped by a signal.")
            try:
                if (progress := action.progress()) is not Progress.PENDING:
                    return progress
                heard = self._timer.monotonic()
            except Unavailable:
                patience = min(action.outage, action.seconds or action.outage)
                if self._timer.monotonic() - heard > patience:
                    raise
            if heard - began > action.seconds:
                raise action.lateness(action.late)
            yield True
