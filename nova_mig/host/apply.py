"""Takes a plan's steps, and plans again until the host itself shows that nothing is left."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from nova_mig.conf.options import Options
from nova_mig.errors import Moved, Unavailable
from nova_mig.host import find_nova
from nova_mig.host.actions import mdevs, providers
from nova_mig.host.builds import Patience, PutOff, Waiting
from nova_mig.host.observe import Observer
from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu, Mdev
from nova_mig.model.host import Host
from nova_mig.model.layout import Intents
from nova_mig.model.placement import Provider, Retired
from nova_mig.model.step import Action, SliceOn, Step
from nova_mig.rules.assessment import Assessment, assess
from nova_mig.rules.join import cards, missing
from nova_mig.rules.layouts import notation, progress
from nova_mig.rules.plan import drift, repair
from nova_mig.systems.linux import runtime, systemd
from nova_mig.systems.nvidia import gpu_calls

LOG = logging.getLogger(__name__)
MAX_ROUNDS = 8  # And as many again for each card that is being re-sliced.
Intend = Callable[[Assessment], Intents | None]
# These reread their own provider, and take nothing that a server could be using.
_BLIND = (Action.FENCE, Action.DELETE, Action.LABEL)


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
    put_off: bool = False  # Some steps wait for a build, or for nova-compute's start.


class Applier:
    """One run. Setting stop ends it after the current step.

    The agent and the boot unit have more to go on than one observation, so they amend each plan.
    """

    def __init__(
        self,
        observer: Observer,
        stop: threading.Event,
        *,
        force: bool = False,
        amend: Callable[[Assessment], Assessment] = lambda result: result,
        patience: Patience | None = None,
        start_patience: Patience | None = None,
    ) -> None:
        self._observer, self._options = observer, observer.options
        self._stop, self._force, self._amend = stop, force, amend
        self._patience = patience or Waiting(self._options.build_wait, stop)
        self._start_patience = start_patience or Waiting(start_seconds(self._options), stop)
        self._fenced_at = 0.0
        self._failed: set[PciAddress | None] = set()  # Cards.
        self._refused: set[PciAddress | None] = set()  # They go back to their former layout.
        self._waiting: set[PciAddress | None] = set()
        self._crowded: set[str] = set()  # Capped types of which an mdev would not go.

    def run(self, intend: Intend | None = None) -> Outcome:
        """intend may ask for new layouts. It is called under the lock, with the first look."""
        with runtime.host_lock(self._options.lock_timeout):
            first = self._assess((), intend)
            # A run that was killed may have set a fence a moment ago.
            self._fenced_at = time.monotonic()
            outcome, finished = Outcome(first, first), []
            asked = first.host.intents or Intents()
            for _ in range(MAX_ROUNDS * (1 + len(asked.reslices) + len(asked.drains))):
                host = outcome.after.host
                steps = [step for step in outcome.after.steps if self._is_due(host, step)]
                shape = [
                    (s.action, s.key if isinstance(s.target, SliceOn) else s.vf) for s in steps
                ]
                if not steps or shape in finished or self._stop.is_set():
                    break
                taken = len(outcome.taken)
                try:
                    self._round(host, steps, outcome)
                    if outcome.put_off and len(outcome.taken) == taken:
                        break
                    finished.append(shape)
                except Moved as moved:
                    LOG.info("Planning again: %s.", moved)
                outcome.after = self._assess(gpu for gpu in host.gpus if gpu.fault)
            return outcome

    def _assess(self, reuse: Iterable[Gpu], intend: Intend | None = None) -> Assessment:
        systemd.feed_watchdog()
        result = assess(self._observer.observe(reuse=tuple(reuse)), force=self._force)
        result = self._adopt(result, progress.advance(result, self._refused))
        self._refused.clear()
        return self._amend(self._adopt(result, intend(result)) if intend else result)

    def _adopt(self, result: Assessment, new: Intents | None) -> Assessment:
        """They are stored before any step, so that the next run can finish after a kill."""
        old = result.host.intents
        if new is None or old is None or new == old:
            return result
        self._observer.save_intents(new)
        for asked in set(new.reslices) - set(old.reslices):
            runtime.half_made(asked.card).unlink(missing_ok=True)
            back = "back " * (asked.former is None)
            LOG.info("Taking %s %sto %s.", asked.card, back, notation.spell(asked.goal))
        host = replace(result.host, intents=new)
        for ended in old.reslices:
            if not (ended.goal or new.reslice(ended.card) or new.drain(ended.card)):
                host = replace(host, last_seen=self._observer.memento.keep_empty(host, ended.card))
        return assess(host, force=self._force)

    def _is_due(self, host: Host, step: Step) -> bool:
        """Later steps on a card count on earlier ones, and all cards share a type's cap."""
        card, target = card_of(host, step), step.target
        if step.action is Action.PIN and isinstance(target, Mdev) and target.type in self._crowded:
            self._failed.add(card)
        if (step.waits_for_builds or step.waits_for_nova) and self._waiting:
            self._waiting.add(card)
        urgent = step.urgent or step.action in _BLIND or repair.needs_no_mapping(step)
        return card not in self._failed and (urgent or card not in self._waiting)

    def _round(self, expected: Host, steps: list[Step], outcome: Outcome) -> None:
        for number, step in enumerate(steps, 1):
            if not self._is_due(expected, step):
                continue
            systemd.feed_watchdog()
            tried = False
            try:
                self._prepare(expected, step)
                if self._stop.is_set():
                    return
                LOG.info("[%d/%d] %s", number, len(steps), step)
                tried = isinstance(step.target, Mdev | SliceOn)
                self._take(expected, step)
            except PutOff:
                self._waiting.add(card_of(expected, step))
                outcome.put_off = True
                continue
            except Unavailable as error:
                LOG.error("Could not %s %s: %s", step.action.value, step.subject, error)
                outcome.failures.append((step, str(error)))
                self._set_aside(outcome, step, str(error) if tried else None)
                raise Moved("a step failed") from None
            outcome.taken.append(step)
            expected = drift.after(expected, step)

    def _set_aside(self, outcome: Outcome, failed: Step, error: str | None) -> None:
        """Takes the error if the card or libvirt has refused the step itself."""
        result = outcome.after
        card = card_of(result.host, failed)
        asked = result.host.intents.reslice(card) if result.host.intents and card else None
        if card and asked and (error or asked.former is not None):
            self._refused.add(card)
            if error and asked.former is not None:
                outcome.refused[card] = f"{notation.spell(asked.goal)} ({error})"
                return
        self._failed.add(card)
        for step in result.steps:
            removal = step.action in (Action.REMOVE, Action.UNDEFINE)
            if removal and isinstance(step.target, Mdev) and card_of(result.host, step) == card:
                self._crowded.update({step.target.type}.intersection(result.view.mapping.caps))

    def _prepare(self, expected: Host, step: Step) -> None:
        """Safety rules 2 and 3: let builds pass, settle, and look again."""
        self._let_builds_pass(expected, step)
        left = self._fenced_at + self._options.settle_time - time.monotonic()
        if step.settle and left > 0:
            LOG.info("Waiting %.1f s for claims in flight.", left)
            self._stop.wait(left)
            self._let_builds_pass(expected, step)
        allocated = isinstance(step.target, Provider) and step.target.allocated
        if step.action in _BLIND or allocated:
            return
        seen = self._observer.observe(reuse=expected.gpus)
        if step.waits_for_nova and seen.nova.starting:
            seen = self._let_nova_start(expected, step)
        needed = () if isinstance(step.target, SliceOn) else ("libvirt",)
        for entry in seen.unchecked:
            if not step.local or entry.subject in needed:
                raise Unavailable(entry.reason)
        if what := drift.since(expected, seen, step, force=self._force):
            raise Moved(f"{what} has changed")

    def _let_builds_pass(self, host: Host, step: Step) -> None:
        def arrivals() -> str | None:
            assert host.tree
            claimed = set(self._observer.placement.consumers(host.tree.root_uuid))
            claimed -= {d.uuid for d in self._observer.libvirt.domains() if not d.arriving}
            return f"{', '.join(sorted(claimed))} to arrive" if claimed else None

        if step.waits_for_builds:
            self._patience.let_pass(arrivals)

    def _let_nova_start(self, host: Host, step: Step) -> Host:
        """Returns a new look. If it starts over and over, only what may be the cause is mended."""

        def starting() -> str | None:
            systemd.feed_watchdog()
            return "nova-compute to start" if find_nova.find(self._options).nova.starting else None

        self._start_patience.let_pass(starting)
        self._let_builds_pass(host, step)
        seen = self._observer.observe(reuse=host.gpus)
        if seen.nova.starting and not missing.may_stop_nova(seen):
            raise PutOff
        return seen

    def _take(self, host: Host, step: Step) -> None:
        placement, target = self._observer.placement, step.target
        if isinstance(target, Mdev):
            self._change_mdev(host, step, target)
        elif isinstance(target, SliceOn):
            gpu = next(gpu for gpu in host.gpus if gpu.address == target.card)
            change = gpu_calls.add_slice if step.action is Action.CREATE else gpu_calls.remove_slice
            change(gpu, target.place, self._options.gpu_timeout)
        elif isinstance(target, Retired):
            providers.delete(placement, target)
        elif step.action is Action.FENCE:
            providers.fence(placement, target)
            self._fenced_at = time.monotonic()
        elif step.action is Action.LABEL:
            providers.label(placement, target, step.added, step.dropped)
        elif step.action is Action.LIFT:
            providers.lift(placement, target, step.most)
        else:
            assert host.tree
            providers.retire(placement, host.tree, target)

    def _change_mdev(self, host: Host, step: Step, mdev: Mdev) -> None:
        libvirt, seconds = self._observer.libvirt, self._options.gpu_timeout
        known = [other for other in host.mdevs if other.uuid == mdev.uuid]
        if step.action is Action.UNDEFINE:
            if any(other.vf == mdev.vf for other in known):  # Or it went with its twin.
                mdevs.undefine(libvirt, mdev)
        elif step.action is Action.DEFINE:
            mdevs.define(libvirt, mdev)
        elif step.action is Action.ANNOUNCE:
            mdevs.announce(libvirt, mdev)
        else:
            gpu = next(gpu for gpu in host.gpus if gpu.address == card_of(host, step))
            if step.action is Action.REMOVE:
                mdevs.remove(libvirt, gpu, mdev, seconds, listed=mdev.uuid not in host.unlisted)
            else:
                was_defined, is_pin = any(m.vf == mdev.vf for m in known), step.action is Action.PIN
                mdevs.create(libvirt, gpu, mdev, seconds, was_defined=was_defined, is_pin=is_pin)


def card_of(host: Host, step: Step) -> PciAddress | None:
    return cards.owner(host, step.vf) if step.vf else None
