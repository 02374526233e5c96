"""The run before nova-compute starts. It ends within boot_timeout, whatever is down."""

import itertools
import logging
import threading
import time
from dataclasses import replace

from nova_mig.errors import Unavailable
from nova_mig.host.actions import hardware
from nova_mig.host.apply import Applier, Outcome
from nova_mig.host.builds import Waiting
from nova_mig.host.observe import Observer
from nova_mig.model.last_seen import SeenCard
from nova_mig.model.step import Action
from nova_mig.rules.assessment import Assessment, assess
from nova_mig.rules.join.cards import Card
from nova_mig.rules.plan import boot
from nova_mig.systems.linux import runtime

LOG = logging.getLogger(__name__)
_POLL_SECONDS = 1
_WAITING_SHARE = 0.85  # Of boot_timeout. The rest is for the cards that have come up.
_RUNS = 8  # One more for each step that fails.


def restore(observer: Observer, stop: threading.Event) -> Outcome:
    run, options = _Boot(observer, stop), observer.options
    timer = threading.Timer(options.boot_timeout, run.give_up)
    timer.daemon = True
    timer.start()
    try:
        outcome = run.run()
    finally:
        timer.cancel()
    observer.memento.keep(outcome.after)
    return replace(outcome, after=boot.with_outages(outcome.after))


def _cards_with_vfs(result: Assessment) -> int:
    return sum(bool(gpu.vfs) for gpu in result.host.gpus)


class _Boot:
    def __init__(self, observer: Observer, stop: threading.Event) -> None:
        self._observer, self._options, self._stop = observer, observer.options, stop
        self._wait_until = time.monotonic() + self._options.boot_wait
        self._last_wait = time.monotonic() + self._options.boot_timeout * _WAITING_SHARE

    def give_up(self) -> None:
        LOG.error("boot_timeout has passed. Run nova-mig boot again to finish.")
        self._stop.set()

    def _note(self, result: Assessment) -> Assessment:
        """Placement's timeout before each step would use up the time."""
        for entry in result.host.unchecked:
            if entry.subject == "Placement":
                self._observer.without_placement = entry
        return result

    def _look(self) -> Assessment:
        return self._note(assess(self._observer.observe()))

    def _wait(self, result: Assessment, *, cards: bool) -> Assessment:
        """For libvirt and the driver, and perhaps for the host's own units, which may be late."""
        announced, most = None, _cards_with_vfs(result)
        while (what := boot.awaited(result, slices=cards)) and time.monotonic() < self._wait_until:
            if what != announced:
                LOG.info("Waiting for %s.", announced := what)
            if self._stop.wait(_POLL_SECONDS):
                break
            result = self._look()
            if _cards_with_vfs(result) > most:  # Some units take 30 s a card, one after another.
                most = _cards_with_vfs(result)
                longer = min(time.monotonic() + self._options.boot_wait, self._last_wait)
                self._wait_until = max(self._wait_until, longer)
        return result

    def run(self) -> Outcome:
        self._observer.opens_cards_without_vfs = False
        first = self._look()
        if not self._options.repairs:
            LOG.warning("mode is observe, so nothing is restored.")
            return Outcome(first, first)
        result = self._wait(first, cards=not self._options.restore_hardware)
        if self._options.restore_hardware:  # Then it is we who enable the VFs.
            self._observer.opens_cards_without_vfs = True
            result = self._wait(self._look(), cards=False)
        outcome = Outcome(first, result)
        for card, seen in boot.wanted_cards(result) if self._options.restore_hardware else ():
            if card.hardware and not self._stop.is_set():
                self._restore_card(card, seen)
                # At once, so that a slow card further on cannot use up these servers' time.
                if outcome.after.shares.missing:
                    self._apply(outcome, Action.RESTORE)
        for _ in range(_RUNS):
            if not self._apply(outcome, *Action) or self._stop.is_set():
                break
        return outcome

    def _restore_card(self, card: Card, seen: SeenCard) -> None:
        with runtime.host_lock(self._options.lock_timeout):
            try:
                hardware.restore(card, seen, self._options, self._stop)
            except Unavailable as error:
                LOG.error("Could not restore %s: %s.", card.address, error)

    def _apply(self, so_far: Outcome, *actions: Action) -> bool:
        """Adds a run to the outcome. True if a step failed, so that another run can do more."""
        failed = [step for step, _ in so_far.failures]

        def amend(result: Assessment) -> Assessment:
            steps = boot.plan(self._note(result), failed)
            due = itertools.takewhile(lambda step: step.action in actions, steps)
            return replace(result, steps=tuple(due))

        # Whatever was being built here went down with the host.
        stopped = so_far.after.host.nova.started_at is None
        patience = Waiting(0 if stopped else self._options.build_wait, self._stop)
        run = Applier(self._observer, self._stop, amend=amend, patience=patience).run()
        so_far.after = run.after
        so_far.taken += run.taken
        so_far.failures += run.failures
        return bool(run.failures)
