"""The real executor's site on a world in memory. Someone else can act at any of its moments."""

import contextlib
import functools
import threading
from dataclasses import replace

from nova_mig.conf import options
from nova_mig.errors import StalePlan, Unavailable
from nova_mig.host.apply import Applier
from nova_mig.lab.gpu import InUse, NoRoom
from nova_mig.model.step import Action
from nova_mig.systems.linux.timer import SYSTEM_TIMER


@functools.cache
def _defaults():
    return replace(options.load(["/dev/null"]), build_wait=0, nova_start_wait=0)


class _Timeless(threading.Event):
    """Waiting takes no time, and is a moment like any other."""

    def __init__(self, site):
        super().__init__()
        self._site = site

    def wait(self, timeout=None):
        self._site.moment(("wait", timeout))
        return self.is_set()


class WorldSite:
    def __init__(self, world, take=None, **changes):
        self.world, self._take = world, take or world.take
        self.options = replace(_defaults(), **changes)
        self.moments, self.stop, self.timer = [], _Timeless(self), SYSTEM_TIMER
        self.writable, self.warnings = True, []
        self._meddling = []

    def when(self, matches, action):
        """Acts once, just before the first moment that matches: a look, a wait or a step."""
        self._meddling.append((matches, action))

    def moment(self, moment):
        for entry in [entry for entry in self._meddling if entry[0](moment)]:
            self._meddling.remove(entry)
            entry[1]()
        self.moments.append(moment)

    def run(self, judge=None, intend=None, **more):
        def checked(host):
            result = (judge or self.world.judge)(host)
            assert not result.plan.violations, list(map(str, result.plan.violations))
            return result

        return Applier(self, self.stop, checked).run(intend, **more)

    def lock(self):
        return contextlib.nullcontext()

    def look(self, reuse=()):
        self.moment(("look", None))
        host, known = self.world.observe(), {gpu.address: gpu for gpu in reuse}
        if any(gpu.vfio for gpu in host.gpus):
            return host
        # As the observer, it does not ask a card again whose VFs are the same.
        same = lambda a, b: [v.address for v in a.vfs] == [v.address for v in b.vfs]  # noqa: E731
        gpus = (
            known[g.address] if g.address in known and same(g, known[g.address]) else g
            for g in host.gpus
        )
        return replace(host, gpus=tuple(gpus))

    def arriving(self, host):
        return set(self.world.claims) - {domain.uuid for domain in self.world.domains}

    def nova_is_starting(self):
        return self.world.starting

    def take(self, host, step, stop):
        """With the checks that the real actions make at the last moment."""
        self.moment((step.action.value, step))
        offer = self.world.offers.get(step.vf)
        if step.action in (Action.FENCE, Action.LIFT, Action.RETIRE):
            if offer is None or tuple(sorted(set(offer.consumers))) != step.target.consumers:
                raise StalePlan("the provider has changed")
            if step.action is Action.RETIRE and offer.free:
                raise StalePlan("Nova has lifted the fence")
        try:
            self._take(step)
        except (InUse, NoRoom) as error:
            raise Unavailable(type(error).__name__) from None
        except OSError as error:
            card = self.world.machine.card_of(step.vf)
            strays = any(vgpu.instance_id and not vgpu.instance for vgpu in card.vgpus)
            # Only there can a slice be held unseen. Anywhere else the plan was wrong.
            raise (StalePlan if "RTX" in card.product.name or strays else Unavailable)(
                error
            ) from None

    def save_intents(self, old, new):
        if not self.writable:
            raise Unavailable("the disk is full")
        self.world.intents = new
        self.world.half_made -= old.cards_that_differ(new)

    def save_last_seen(self, record):
        if self.writable:
            self.world.last_seen = record
        return self.writable

    def remember_nova(self, host):
        pass

    def warn_once(self, error):
        self.warnings.append(str(error))
