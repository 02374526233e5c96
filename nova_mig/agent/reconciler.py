"""One pass: observe, amend the plan with what only the agent knows, and apply it."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from nova_mig.agent.findings_log import Journal
from nova_mig.agent.slicer import Slicer
from nova_mig.agent.timers import Backoff, Lasting, jittered
from nova_mig.conf.options import Options
from nova_mig.host.apply import Applier, Outcome, card_of, start_seconds
from nova_mig.host.builds import Deferring
from nova_mig.host.observe import Observer
from nova_mig.model.address import PciAddress
from nova_mig.model.host import Host
from nova_mig.model.step import Action, Step
from nova_mig.rules.assessment import Assessment, assess
from nova_mig.rules.layouts.progress import advance
from nova_mig.rules.nova.trust import Doubt
from nova_mig.rules.plan import labels, overdue, repair

_Lane = tuple[PciAddress | None, bool]
_SOON_SECONDS = 5
_LONGEST_HOLD_SECONDS = 600


class Keeper:
    def __init__(self, stop: threading.Event, journal: Journal) -> None:
        self._stop, self._journal = stop, journal
        self._unreadable: Lasting[PciAddress] = Lasting()
        self._unpublished: Lasting[PciAddress] = Lasting()
        self._patience, self._start_patience = Deferring(0), Deferring(0)
        self._slicer = Slicer()
        # Our own mdev changes wake us, so a repair that does not hold would never rest.
        self._holds: defaultdict[_Lane, Backoff] = defaultdict(Backoff)

    def configure(self, options: Options) -> None:
        self._slicer.configure(options)
        self._patience.seconds = options.agent_build_wait
        self._start_patience.seconds = start_seconds(options)
        self._holds.clear()

    def run(self, observer: Observer, seen: Callable[[Assessment], None]) -> Outcome:
        """Calls seen with each observation, so that a long repair does not hide its cause."""
        wanted: set[_Lane] = set()
        repairs = observer.options.repairs

        def amend(plain: Assessment) -> Assessment:
            result = self._amend(plain, observer)
            self._journal.note(result)
            observer.memento.keep(result)
            seen(result)
            wanted.clear()
            wanted.update(_lane(result.host, step) for step in result.steps)
            held = {lane for lane, hold in self._holds.items() if hold.left}

            def rests(step: Step) -> bool:
                harmless = step.action is Action.FENCE or repair.needs_no_mapping(step)
                return not repairs or (_lane(result.host, step) in held and not harmless)

            return replace(result, steps=tuple(repair.leave_out(result.view, result.steps, rests)))

        plain = assess(observer.observe())
        result = amend(plain)
        outcome = Outcome(result, result)
        intends = any(
            new != plain.host.intents for new in (self._slicer.intend(plain), advance(plain, ()))
        )
        if result.steps or (repairs and intends):
            applier = Applier(
                observer,
                self._stop,
                amend=amend,
                patience=self._patience,
                start_patience=self._start_patience,
            )
            outcome = applier.run(self._slicer.intend)
            self._slicer.learn(outcome)
        self._learn(outcome, wanted)
        return outcome

    def _amend(self, result: Assessment, observer: Observer) -> Assessment:
        options = observer.options
        sick = self._unreadable.overdue(overdue.unreadable(result), options.fence_unreadable_after)
        seconds = options.report_unpublished_after
        late = self._unpublished.overdue(overdue.unpublished(result), seconds)
        extra = [
            *overdue.fences(result, sick),
            *labels.plan(result, options.type_labels, options.label_providers, sick),
        ]
        # After the first restores and fences, and before anything that may have to wait.
        first = [s.settle or s.action not in (Action.RESTORE, Action.FENCE) for s in result.steps]
        cut = [*first, True].index(True)
        allowed = result.doubt in (None, Doubt.RESTART)
        return replace(
            result,
            findings=(
                *overdue.findings(result, late, seconds),
                *self._slicer.findings(result),
                *result.findings,
            ),
            steps=(*result.steps[:cut], *(extra if allowed else ()), *result.steps[cut:]),
        )

    def _learn(self, outcome: Outcome, wanted: set[_Lane]) -> None:
        host = outcome.after.host
        stuck = {_lane(host, step) for step, _ in outcome.failures}
        if not outcome.put_off:
            self._patience.reset()
            self._start_patience.reset()
            stuck.update(_lane(host, step) for step in outcome.after.steps)
        for lane in stuck:
            self._holds[lane].fail(_LONGEST_HOLD_SECONDS)
        for lane in set(self._holds) - wanted - stuck if not host.unchecked else ():
            del self._holds[lane]

    def next_pass(self, observer: Observer, outcome: Outcome) -> float:
        """Seconds until something falls due that no event will announce."""
        options = observer.options
        waits = [
            jittered(options.interval),
            self._unreadable.next_due(options.fence_unreadable_after),
            *(hold.left for hold in self._holds.values() if hold.left),
        ]
        # A restart of nova-compute sends no event, and is when stale providers appear.
        if outcome.put_off or outcome.after.doubt is Doubt.RESTART:
            waits.append(_SOON_SECONDS)
        return min(waits)


def _lane(host: Host, step: Step) -> _Lane:
    """What a server needs does not wait behind a card's other steps."""
    return card_of(host, step), step.urgent or (step.action is Action.RESTORE and not step.settle)
