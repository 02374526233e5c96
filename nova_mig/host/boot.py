"""The run before nova-compute starts. It ends within boot_timeout, whatever is down."""

import logging
import threading

from nova_mig.host.apply import Applier, Outcome, record
from nova_mig.host.builds import BlockingWait
from nova_mig.host.site import LiveHost
from nova_mig.model.goals import BootGoals, Goals
from nova_mig.model.host import Host
from nova_mig.model.step import Step
from nova_mig.rules.host.assessment import Assessment, assess
from nova_mig.rules.host.plan import boot_cards, policies

LOG = logging.getLogger(__name__)
_POLL_SECONDS = 1
_WAITING_SHARE = 0.85  # Of boot_timeout. The rest is for the cards that have come up.
_UNSET_SHARE = 0.5  # After that, units that show no sign of life keep no server waiting.
_RUNS = 8  # One more for each step that fails.


def restore(site: LiveHost, stop: threading.Event) -> Outcome:
    run = _Boot(site, stop)
    with site.timer.alarm(site.options.boot_timeout, run.give_up):
        return run.run()


def _cards_with_vfs(result: Assessment) -> int:
    return sum(bool(gpu.vfs) for gpu in result.host.gpus)


class _Boot:
    def __init__(self, site: LiveHost, stop: threading.Event) -> None:
        self._site, self._options, self._stop = site, site.options, stop
        self._timer = site.timer
        self._restores = self._options.restore_hardware
        self._wait_until = self._timer.monotonic() + self._options.boot_wait
        self._last_wait = self._timer.monotonic() + self._options.boot_timeout * _WAITING_SHARE
        self._patience = self._timer.monotonic() + self._options.boot_timeout * _UNSET_SHARE
        self._failed: tuple[Step, ...] = ()

    @property
    def _goals(self) -> BootGoals:
        return BootGoals(self._restores, self._failed)

    def give_up(self) -> None:
        LOG.error("boot_timeout has passed. Run nova-mig boot again to finish.")
        self._stop.set()

    def _judge(self, host: Host) -> Assessment:
        for entry in host.unchecked:
            if entry.subject == "Placement":  # Its timeout before each step would use up the time.
                self._site.observer.without_placement = entry
        goals = Goals(boot=self._goals)
        return assess(host, goals, () if self._options.repairs else [policies.observe_only])

    def _look(self) -> Assessment:
        return self._judge(self._site.look())

    def _wait(self, result: Assessment, *, cards: bool) -> Assessment:
        """For libvirt and the driver, and perhaps for the host's own units, which may be late."""
        announced, most = None, _cards_with_vfs(result)
        while self._timer.monotonic() < self._wait_until:
            if not (what := boot_cards.still_starting(result, slices=cards)):
                break
            is_late = cards and self._timer.monotonic() >= self._patience
            if is_late and boot_cards.to_restore(result, self._goals):
                break
            if what != announced:
                LOG.info("Waiting for %s.", announced := what)
            if self._timer.wait(self._stop, _POLL_SECONDS):
                break
            result = self._look()
            if _cards_with_vfs(result) > most:  # Some units take 30 s a card, one after another.
                most = _cards_with_vfs(result)
                longer = min(self._timer.monotonic() + self._options.boot_wait, self._last_wait)
                self._wait_until = max(self._wait_until, longer)
                self._patience = max(self._patience, longer)
        return result

    def run(self) -> Outcome:
        self._site.observer.opens_cards_without_vfs = False
        first = self._look()
        if not self._options.repairs:
            LOG.warning("mode is observe, so nothing is restored.")
            with self._site.lock():
                return Outcome(first, record(self._site, self._judge, self._look()))
        result = self._wait(first, cards=not self._restores)
        if self._restores is not False:  # From here on it is we who enable the VFs.
            self._site.observer.opens_cards_without_vfs = self._may_open_cards(result)
            result = self._wait(self._look(), cards=False)
            for card, why in boot_cards.obstacles(result, self._goals):
                LOG.error("Could not restore %s: it %s.", card, why)
        outcome = Outcome(first, result)
        for _ in range(_RUNS):
            if not self._apply(outcome) or self._stop.is_set():
                break
        self._forget_finished_cards(outcome)
        return outcome

    def _may_open_cards(self, result: Assessment) -> bool:
        """A unit that comes late would fail on an open card, so only a server is a reason."""
        needed = result.allotted.missing or boot_cards.to_restore(result, self._goals)
        return bool(self._restores or needed)

    def _apply(self, so_far: Outcome) -> bool:
        """Adds a run to the outcome. True if a step failed, so that another run can do more."""
        # Whatever was being built here went down with the host.
        stopped = so_far.after.host.nova.started_at is None
        build_wait = BlockingWait(
            0 if stopped else self._options.build_wait, self._timer, self._stop
        )
        run = Applier(self._site, self._stop, self._judge, build_wait=build_wait).run()
        so_far.after, so_far.deferred = run.after, run.deferred
        so_far.taken += run.taken
        so_far.failures += run.failures
        self._failed = tuple(step for step, _ in so_far.failures)
        return bool(run.failures)

    def _forget_finished_cards(self, outcome: Outcome) -> None:
        unfinished = {s.vf for s in (*self._failed, *outcome.after.plan.wanted) if s.rebuilds}
        if self._restores is not False:
            with self._site.lock():
                for gpu in outcome.after.host.gpus:
                    if gpu.hardware and gpu.address not in unfinished:
                        self._site.systems.half_made(gpu.address).unlink(missing_ok=True)
