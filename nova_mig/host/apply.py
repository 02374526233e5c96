"""Takes a plan's steps, and plans again until the host itself shows that nothing is left."""

import logging
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from nova_mig.conf.options import Options
from nova_mig.errors import Refused, StalePlan, Unavailable
from nova_mig.host.builds import BlockingWait, Deferred, Wait
from nova_mig.host.site import Site
from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu, Vgpu
from nova_mig.model.host import Host
from nova_mig.model.intents import Intents
from nova_mig.model.step import Action, SliceOn, Step, WholeCard
from nova_mig.rules.host import outlook
from nova_mig.rules.host.assessment import Assessment, assess
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join import missing
from nova_mig.rules.host.plan import drift, last_seen
from nova_mig.rules.host.plan.policies import card_of, takes_nothing
from nova_mig.rules.slices import notation

LOG = logging.getLogger(__name__)
MAX_ROUNDS = 8  # And as many again for each card whose slices are changing.
Judge = Callable[[Host], Assessment]  # assess, with the goals and the policies of this run.
Intend = Callable[[Assessment], Intents | None]
# These reread their own provider, and take nothing that a server could be using.
_NO_RECHECK = (Action.FENCE, Action.DELETE, Action.LABEL)


def start_seconds(options: Options) -> float:
    """How long to wait for nova-compute. One that is still starting then has started anew."""
    return 2 * options.nova_start_wait


@dataclass
class Outcome:
    before: Assessment
    after: Assessment
    taken: list[Step] = field(default_factory=list)
    failures: list[tuple[Step, str]] = field(default_factory=list)
    refused: dict[PciAddress, str] = field(default_factory=dict)  # Layouts that a card refused.
    deferred: bool = False  # Some steps wait for a build, or for nova-compute's start.
    rounds: int = 0


def record(site: Site, judge: Judge, result: Assessment) -> Assessment:
    """Stores what the next boot needs of an observation that was made under the lock."""
    now, old = last_seen.update(result), result.host.last_seen
    if result.goals.boot and result.steps:  # This boot has yet to bring back what it says.
        now = replace(old, labels=now.labels, classes=now.classes, unfilled=now.unfilled)
    if now == old or not site.save_last_seen(now):
        return result
    return judge(replace(result.host, last_seen=now))


class Applier:
    """One run. Setting stop ends it after the current step."""

    def __init__(
        self,
        site: Site,
        stop: threading.Event,
        judge: Judge = assess,
        *,
        build_wait: Wait | None = None,
        start_wait: Wait | None = None,
        on_look: Callable[[Assessment], object] = lambda result: None,
    ) -> None:
        self._site, self._options, self._stop = site, site.options, stop
        self._judge, self._on_look = judge, on_look
        self._build_wait = build_wait or BlockingWait(self._options.build_wait, site.timer, stop)
        self._start_wait = start_wait or BlockingWait(
            start_seconds(self._options), site.timer, stop
        )
        self._fenced_at, self._must_store = 0.0, True
        self._unsaved: Intents | None = None  # An ending or a way back that could not be stored.
        self._failed: set[PciAddress | None] = set()  # Cards.
        self._unfenced: set[PciAddress | None] = set()  # Those among them on which a fence failed.
        self._refused: set[PciAddress | None] = set()  # They go back to their former layout.
        self._waiting: set[PciAddress | None] = set()
        self._unlabelled: set[str] = set()  # Providers. No other step counts on their labels.
        self._crowded: set[str] = set()  # Capped types of which an mdev would not go.

    def run(self, intend: Intend | None = None, *, must_store: bool = True) -> Outcome:
        """intend may ask for new layouts: at the first look, and when a card has been turned on.

        If they cannot be stored, the run ends. Without must_store it goes on without them.
        """
        self._must_store = must_store
        with self._site.lock():
            first = self._assess((), intend)
            # A run that was killed may have set a fence a moment ago.
            self._fenced_at = self._site.timer.monotonic()
            outcome, finished = Outcome(first, first), []
            changing = {
                s.vf for s in first.plan.wanted if isinstance(s.target, SliceOn | WholeCard)
            }
            while outcome.rounds < MAX_ROUNDS * (1 + len(changing)):
                host, taken = outcome.after.host, len(outcome.taken)
                steps = [step for step in outcome.after.steps if self._is_due(host, step)]
                shape = [
                    (s.action, s.key if isinstance(s.target, SliceOn) else s.vf) for s in steps
                ]
                if not steps or shape in finished or self._stop.is_set():
                    break
                outcome.rounds += 1
                try:
                    self._round(host, steps, outcome)
                    if outcome.deferred and len(outcome.taken) == taken:
                        break
                    finished.append(shape)
                except StalePlan as moved:
                    LOG.info("Planning again: %s.", moved)
                turned_on = any(isinstance(s.target, WholeCard) for s in outcome.taken[taken:])
                sick = (gpu for gpu in host.gpus if gpu.fault)
                outcome.after = self._assess(sick, intend if turned_on else None)
            self._site.remember_nova(outcome.after.host)
            return outcome

    def _assess(self, reuse: Iterable[Gpu], intend: Intend | None) -> Assessment:
        host = self._site.look(tuple(reuse))
        if self._unsaved and host.intents:
            host = replace(host, intents=self._unsaved)
        result = self._advanced(self._judge(host))
        # A refusal changes nothing, so nothing is stored before it.
        asked = self._unless_unsafe(result, intend(result)) if intend else None
        self._store_progress(host, result.host)
        result = self._begin(record(self._site, self._judge, result), asked)
        self._on_look(result)
        return result

    def _advanced(self, result: Assessment) -> Assessment:
        """With the re-slices that have ended, can begin, or must turn back."""
        host = outlook.advanced(result, self._refused)
        self._refused.clear()
        return result if host is result.host else self._judge(host)

    def _store_progress(self, old: Host, new: Host) -> None:
        """Unless it is stored, the next run repeats it."""
        if old.intents is None or new.intents is None or new.intents == old.intents:
            return
        try:
            self._site.save_intents(old.intents, new.intents)
            self._unsaved = None
        except Unavailable as error:
            self._site.warn_once(error)
            self._unsaved = new.intents
        if new.last_seen != old.last_seen:
            self._site.save_last_seen(new.last_seen)
        _announce(old.intents, new.intents)

    def _unless_unsafe(self, result: Assessment, new: Intents | None) -> Intents | None:
        """Safety rule 10. Without must_store, only the cards whose plans fail are left out."""
        old = result.host.intents
        if old is None or new is None or new == old:
            return None
        changing = old.cards_that_differ(new)
        for found in self._judge(replace(result.host, intents=new)).plan.violations:
            if found.card and found.card in changing:
                refusal = Refused(f"{found.card} is left as it is, since {found}.")
                if self._must_store:
                    raise refusal
                self._site.warn_once(refusal)
                new = new.with_(found.card, old.reslice(found.card) or old.drain(found.card))
        return new

    def _begin(self, result: Assessment, new: Intents | None) -> Assessment:
        """They are stored before any step, so that the next run can finish after a kill."""
        old = result.host.intents
        if old is None or new is None or new == old:
            return result
        try:
            self._site.save_intents(old, new)
        except Unavailable as error:
            if self._must_store:
                raise
            self._site.warn_once(error)
            return result
        self._unsaved = None
        _announce(old, new)
        begun = replace(result.host, intents=new)
        result = self._advanced(self._judge(begun))
        self._store_progress(begun, result.host)
        return record(self._site, self._judge, result)

    def _is_due(self, host: Host, step: Step) -> bool:
        """Later steps on a card count on earlier ones, and all cards share a type's cap."""
        card, target = card_of(host, step), step.target
        if step.gives_back and step.key in self._unlabelled:
            return False
        if step.action is Action.PIN and isinstance(target, Vgpu) and target.type in self._crowded:
            self._failed.add(card)
        if (step.waits_for_builds or step.waits_for_nova) and self._waiting:
            self._waiting.add(card)
        skips_waits = step.skips_waits or step.action in _NO_RECHECK or takes_nothing(step)
        # An empty VF that could not be taken off offer needs its vGPU all the more.
        if card in self._unfenced and step.skips_waits and vfio.is_fill(step):
            return True
        return card not in self._failed and (skips_waits or card not in self._waiting)

    def _round(self, expected: Host, steps: list[Step], outcome: Outcome) -> None:
        for number, step in enumerate(steps, 1):
            if not self._is_due(expected, step):
                continue
            tried = False
            try:
                _require_stored_labels(outcome.after, step)
                self._prepare(expected, step, force=outcome.after.goals.force)
                if self._stop.is_set():
                    return
                LOG.info("[%d/%d] %s", number, len(steps), step)
                tried = isinstance(step.target, Vgpu | SliceOn)
                self._site.take(expected, step, self._stop)
            except Deferred:
                self._waiting.add(card_of(expected, step))
                outcome.deferred = True
                continue
            except Unavailable as error:
                LOG.error("Could not %s %s: %s", step.action.value, step.subject, error)
                outcome.failures.append((step, str(error)))
                self._set_aside(outcome, step, str(error) if tried else None)
                raise StalePlan("a step failed") from None
            if step.action is Action.FENCE:
                self._fenced_at = self._site.timer.monotonic()
            outcome.taken.append(step)
            expected = drift.after(expected, step)

    def _set_aside(self, outcome: Outcome, failed: Step, error: str | None) -> None:
        """Leaves the card, or takes it back. Takes the error if the step itself was refused."""
        if failed.gives_back:
            self._unlabelled.add(failed.key)
            return
        result = outcome.after
        card = card_of(result.host, failed)
        asked = result.host.intents.reslice(card) if result.host.intents and card else None
        if card and asked and (error or asked.former is not None):
            self._refused.add(card)
            if error and asked.former is not None:
                outcome.refused[card] = f"{notation.spell(asked.goal)} ({error})"
                return
        self._failed.add(card)
        if failed.action is Action.FENCE:
            self._unfenced.add(card)
        else:
            self._unfenced.discard(card)
        for step in result.steps:
            removal = step.action in (Action.REMOVE, Action.UNDEFINE)
            if removal and isinstance(step.target, Vgpu) and card_of(result.host, step) == card:
                self._crowded.update({step.target.type}.intersection(result.view.mapping.caps))

    def _prepare(self, expected: Host, step: Step, *, force: bool) -> None:
        """Safety rules 2 and 3: let builds pass, settle, and look again."""
        self._let_builds_pass(expected, step)
        left = self._fenced_at + self._options.settle_time - self._site.timer.monotonic()
        if step.needs_settle and left > 0:
            LOG.info("Waiting %.1f s for claims in flight.", left)
            self._site.timer.wait(self._stop, left)
            self._let_builds_pass(expected, step)
        if step.action in _NO_RECHECK or takes_nothing(step):
            return
        seen = self._site.look(expected.gpus)
        if step.waits_for_nova and seen.nova.starting:
            seen = self._let_nova_start(expected, step)
        needed = ("libvirt",) if isinstance(step.target, Vgpu) else ()
        for entry in seen.unchecked:
            if not step.host_only or entry.subject in needed:
                raise Unavailable(entry.reason)
        if what := drift.since(expected, seen, step, force=force):
            raise StalePlan(f"{what} has changed")

    def _let_builds_pass(self, host: Host, step: Step) -> None:
        def arrivals() -> str | None:
            servers = self._site.arriving(host)
            return f"{', '.join(sorted(servers))} to arrive" if servers else None

        if step.waits_for_builds:
            self._build_wait.let_pass(arrivals)

    def _let_nova_start(self, host: Host, step: Step) -> Host:
        """Returns a new look. If it starts over and over, only what may be the cause is mended."""
        starting = self._site.nova_is_starting
        self._start_wait.let_pass(lambda: "nova-compute to start" if starting() else None)
        self._let_builds_pass(host, step)
        seen = self._site.look(host.gpus)
        if seen.nova.starting and not missing.may_stop_nova(seen):
            raise Deferred
        return seen


def _require_stored_labels(result: Assessment, step: Step) -> None:
    """Safety rule 12. Without its slice, Nova deletes a provider."""
    takes_a_slice = step.action is Action.DESTROY and not result.goals.boot
    if takes_a_slice and step.vf and (labels := last_seen.unstored_labels(result, step.vf)):
        raise Unavailable(f"{labels} would be lost, since state_dir cannot be written")


def _announce(old: Intents, new: Intents) -> None:
    for asked in set(new.reslices) - set(old.reslices):
        way = "back to" if asked.former is None else "to"
        LOG.info("Taking %s %s %s.", asked.card, way, notation.spell(asked.goal))
