"""One pass: observe, plan with what only the agent knows, and apply."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from nova_mig.agent.findings_log import FindingsLog
from nova_mig.agent.timers import Backoff, Stopwatches, jittered
from nova_mig.conf.options import Options
from nova_mig.host.apply import Applier, Outcome, record, start_seconds
from nova_mig.host.builds import DeferredWait
from nova_mig.host.site import Site
from nova_mig.model.address import PciAddress
from nova_mig.model.channel import BEAT_SECONDS
from nova_mig.model.goals import Goals, LabelGoals, LayoutGoals, Overdue
from nova_mig.model.host import Host
from nova_mig.model.intents import Intents
from nova_mig.model.layout import SlicePosition
from nova_mig.rules.host.assessment import Assessment, assess
from nova_mig.rules.host.layouts import declarations, held, progress
from nova_mig.rules.host.plan import last_seen, overdue, policies
from nova_mig.rules.host.plan.policies import BackoffKey, backoff_key
from nova_mig.rules.nova.trust import Doubt
from nova_mig.systems.linux.timer import SYSTEM_TIMER, Timer

_SOON_SECONDS, _AT_ONCE_SECONDS = 5, 1
_LONGEST_REST_SECONDS = 600
_EAGER_SECONDS = 180  # Three of Nova's updates. After that, nova-compute is probably down.


class Reconciler:
    def __init__(
        self, stop: threading.Event, log: FindingsLog, timer: Timer = SYSTEM_TIMER
    ) -> None:
        self._stop, self._log = stop, log
        self._unreadable: Stopwatches[PciAddress] = Stopwatches(timer)
        self._unpublished: Stopwatches[PciAddress] = Stopwatches(timer)
        self._awaited: Stopwatches[tuple[PciAddress, bool]] = Stopwatches(timer)
        self._slice_ages: Stopwatches[tuple[PciAddress, SlicePosition]] = Stopwatches(timer)
        self._build_wait, self._start_wait = DeferredWait(0, timer), DeferredWait(0, timer)
        # Our own mdev changes wake us, so a repair that does not hold would never rest.
        self._rests: defaultdict[BackoffKey, Backoff] = defaultdict(lambda: Backoff(timer))

    def configure(self, options: Options) -> None:
        self._options = options
        self._goals = Goals(
            layouts=LayoutGoals(
                options.declared(),
                options.keep_free,
                accepts_wishes=options.accepts_wishes,
                accepts_drains=options.accept_drains and options.repairs,
            ),
            labels=LabelGoals(options.type_labels, options.label_providers),
        )
        self._build_wait.seconds = options.agent_build_wait
        self._start_wait.seconds = start_seconds(options)
        self._rests.clear()

    def run(self, site: Site, seen: Callable[[Assessment], None]) -> Outcome:
        """Calls seen with each observation, so that a long repair does not hide its cause."""

        def on_look(result: Assessment) -> None:
            self._log.note(result)
            seen(result)

        result = self._judge(site.look())
        if self._options.repairs and (result.steps or self._changes_intents(result)):
            on_look(result)
            applier = Applier(
                site,
                self._stop,
                self._judge,
                build_wait=self._build_wait,
                start_wait=self._start_wait,
                on_look=on_look,
            )
            outcome = applier.run(self._intend, must_store=False)
        else:
            if last_seen.update(result) != result.host.last_seen:
                with site.lock():
                    result = record(site, self._judge, self._judge(site.look()))
            site.remember_nova(result.host)
            on_look(result)
            outcome = Outcome(result, result)
        self._learn(outcome)
        return outcome

    def _intend(self, result: Assessment) -> Intents | None:
        return declarations.intend(result, result.goals.layouts)

    def _changes_intents(self, result: Assessment) -> bool:
        now = result.host.intents
        return self._intend(result) != now or progress.advance(result, ()) != now

    def _judge(self, host: Host) -> Assessment:
        resting = {key for key, rest in self._rests.items() if rest.left}
        modes = [policies.resting(resting) if self._options.repairs else policies.observe_only]
        result = assess(host, self._goals, modes)
        # What is overdue follows from the plan. That seldom changes, so one look is the rule.
        if (goals := self._with_times(result)) != self._goals:
            self._goals, result = goals, assess(host, goals, modes)
        return result

    def _with_times(self, result: Assessment) -> Goals:
        options, seconds = self._options, self._options.report_unpublished_after
        sick = self._unreadable.overdue(overdue.unreadable(result), options.fence_unreadable_after)
        sick |= overdue.lost(result)
        late = self._unpublished.overdue(overdue.unpublished(result, result.plan.wanted), seconds)
        slices = {
            (gpu.address, piece.place)
            for gpu in (result.host.gpus if options.keep_free else ())
            for piece in (gpu.hardware.slices if gpu.hardware else ())
        }
        young = frozenset(slices - self._slice_ages.overdue(slices, options.hold_down))
        return replace(
            self._goals,
            overdue=Overdue(frozenset(sick), frozenset(late), seconds if late else 0),
            layouts=replace(self._goals.layouts, young=young),
        )

    def _learn(self, outcome: Outcome) -> None:
        host, layouts = outcome.after.host, self._goals.layouts
        # Each attempt takes idle slices away for a while, so a card gets no second one.
        layouts = replace(layouts, refused={**layouts.refused, **outcome.refused})
        self._goals = replace(self._goals, layouts=layouts)
        stuck = {backoff_key(host, step) for step, _ in outcome.failures}
        if not outcome.deferred:
            self._build_wait.reset()
            self._start_wait.reset()
            stuck.update(backoff_key(host, step) for step in outcome.after.steps)
        for key in stuck:
            self._rests[key].fail(_LONGEST_REST_SECONDS)
        wanted = {backoff_key(host, step) for step in outcome.after.plan.wanted}
        for key in set(self._rests) - wanted - stuck if not host.unchecked else ():
            del self._rests[key]

    def next_pass(self, outcome: Outcome) -> float:
        """Seconds until something falls due that no event will announce."""
        waits = [
            jittered(self._options.interval),
            self._unreadable.next_due(self._options.fence_unreadable_after),
            *([BEAT_SECONDS] if self._options.publish else []),
            *(rest.left for rest in self._rests.values() if rest.left),
        ]
        # A restart of nova-compute sends no event, and is when stale providers appear.
        # Nor does Nova's update, which undoes a fence on an mdev's provider.
        is_closed = any(card.closed for card in outcome.after.view.cards.values())
        if outcome.deferred or outcome.after.doubt is Doubt.RESTART or is_closed:
            waits.append(_SOON_SECONDS)
        # Nova makes a provider without our traits, and any project can have it until it has them.
        held_vfs = held.projects_vfs(outcome.after) if self._options.accepts_wishes else ()
        after = outcome.after
        bare = [address for address, _ in held_vfs if after.view.vfs[address].provider is None]
        # When nova-compute is back, the time begins anew.
        awaited = {(address, after.host.nova.started_at is None) for address in bare}
        late = self._awaited.overdue(awaited, _EAGER_SECONDS)
        if awaited:
            waits.append(_SOON_SECONDS if late == awaited else _AT_ONCE_SECONDS)
        return min(waits)
