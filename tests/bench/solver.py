"""The slowest solve against one observation."""

import statistics
import time

from nova_mig.conf import options
from nova_mig.host.observe import Observer
from nova_mig.lab.fixture import LabFixture
from nova_mig.rules.slices import solver
from tests.support import layouts
from tests.support import scenarios as s


def seconds(call, *args):
    start = time.perf_counter()
    call(*args)
    return time.perf_counter() - start


def observation():
    observer = Observer(options.load([]))
    return statistics.median(seconds(observer.observe) for _ in range(9))


def measure():
    with LabFixture(s.mapped_once()) as lab:
        baseline = lab.call(observation)
    slowest = max(
        min(seconds(solver.solve, profiles, frozenset(), frozenset(), dict(t)) for _ in range(3))
        for profiles in layouts.CARDS.values()
        for t in layouts.by_target(profiles)
    )
    yield (
        slowest < baseline / 10,
        f"slowest solve, of any card and target: "
        f"{slowest * 1000:.1f} ms, 1/{baseline / slowest:.0f} "
        f"of the {baseline * 1000:.0f} ms that observing a one-card host takes (target 1/10)",
    )
