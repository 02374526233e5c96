"""The one executor of the admin's commands: it verifies a plan, and takes and records its steps."""

import logging
import threading

from nova_mig.errors import Error, Refused, StalePlan, Unavailable
from nova_mig.fleet.actions.action import Action
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.record import Record
from nova_mig.fleet.site import FleetSite
from nova_mig.model.cloud import Cloud
from nova_mig.model.fleet_plan import (
    UNFINISHED,
    AwaitOffer,
    Confirm,
    FleetEntry,
    FleetOutcome,
    FleetPlan,
    FleetStep,
    Hold,
    Migrate,
    Progress,
    Release,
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
    outcome = FleetOutcome()
    for step in plan.steps:
        if outcome.is_cut_short:
            outcome.results.append(Result(step))
            continue
        result = _Taking(site, step, record, stop or threading.Event()).run()
        outcome.results.append(result)
        is_fatal = _is_needed_by_the_rest(step) or isinstance(result.error, _Stopped)
        outcome.is_cut_short = result.state is State.FAILED and is_fatal
    return outcome


def _is_needed_by_the_rest(step: FleetStep) -> bool:
    is_working = isinstance(step, SetWish) and step.kind == "working"
    return is_working or isinstance(step, AwaitOffer | Migrate | Confirm)


class _Taking:
    def __init__(
        self, site: FleetSite, step: FleetStep, record: Record, stop: threading.Event
    ) -> None:
        self._site, self._step, self._record, self._stop = site, step, record, stop
        self._timer, self._action = site.observer.timer, site.action(step)
        self._entry: FleetEntry | None = None

    def run(self) -> Result:
        step = self._step
        try:
            self._carry_out(self._action)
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
        return self._record.entry(
            step, wish if isinstance(step, SetWish | Hold | Release) else None
        )

    def _explained(self, error: Error) -> Error:
        if self._action.is_in_flight and isinstance(error, Unavailable | _Stopped):
            return Unfinished(
                f"the migration of {self._step.subject} may still be under way: {error} Run this "
                "again to follow and confirm it."
            )
        if isinstance(self._step, Release):
            return Unavailable(f"the wish for {self._step.subject} stays until it expires: {error}")
        return error

    def _carry_out(self, action: Action) -> None:
        """Rule F4. Whatever became of a request, the next look decides."""
        trouble = Unavailable(
            f"{self._step.subject}: the cloud took the change, but does not show it."
        )
        for _ in range(_ATTEMPTS):
            if self._wait(action) is Progress.DONE:
                return
            if self._entry is None:
                entry = self._new_entry()
                # What is under way must end, also on a disk that has filled up since.
                self._record.begin(entry, must=not isinstance(self._step, Confirm | Hold | Release))
                self._entry = entry
            try:
                action.take()
            except Unavailable as error:
                trouble = error
                if isinstance(error, Declined) and not isinstance(error, Conflict):
                    break
        if self._wait(action) is not Progress.DONE:
            raise trouble

    def _wait(self, action: Action) -> Progress:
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
                raise Unavailable(action.late)
            self._site.wishes.keep_alive()
            self._timer.wait(self._stop, _POLL_SECONDS)
