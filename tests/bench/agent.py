"""The agent's quiet pass against Nova's own update, its memory, and how fast it fences."""

import os
import re
import signal
import statistics
import time

import psutil

from nova_mig.lab.fixture import LabFixture
from tests.bench import hosts
from tests.support import agent, inside
from tests.support import scenarios as s

PASSES = int(os.environ.get("NOVA_MIG_BENCH_PASSES", 2000))
FAULTS = 5


def until(condition, pause=0.2):
    while not condition():
        time.sleep(pause)


def passes():
    return int(agent.total("passes_total", {}))


def quiet():
    """Waits until no pass has begun for a while."""
    before = None
    while before != (before := (passes(), agent.LOG.stat().st_size)):
        time.sleep(4)


def set_interval(seconds):
    inside.set_options(interval=seconds)
    agent.send(signal.SIGHUP)


def quiet_passes(number):
    """The median seconds and the mean requests of passes that a timer starts."""
    set_interval(2)
    goal = passes() + 2
    until(lambda: passes() >= goal, 0.05)
    inside.requests()
    first, seconds = passes(), []
    for done in range(first, first + number):
        until(lambda done=done: passes() > done, 0.2)
        seconds.append(agent.total("pass_duration_seconds", {}))
    return statistics.median(seconds), len(inside.requests()) / number


def megabytes_over(pid, number):
    """After a tenth of the passes, and after all."""
    set_interval(0.1)
    first, sizes = passes(), []
    for goal in (first + number // 10, first + number):
        until(lambda goal=goal: passes() >= goal, 2)
        inside.requests()
        sizes.append(psutil.Process(pid).memory_info().rss / 1e6)
    return sizes


def seconds_to_fence(card):
    """Someone moves a pinned slice to another VF, which leaves an offer that cannot be served."""
    set_interval(3600)
    quiet()
    victim, thief = s.vf(1, card), s.vf(15, card)
    pin = inside.state().on(victim)
    start = time.monotonic()
    inside.remove_mdev(pin)
    inside.make_mdev(int(card[5:7], 16), thief, s.TYPE_1G)
    until(lambda: inside.is_fenced(victim), 0.05)
    return time.monotonic() - start


def nova_seconds(lab):
    done = lab.run("nova-mig-lab", "nova-update", timeout=900)
    return float(re.search(r"in ([\d.]+) s", done.stdout)[1])


def measure():
    with LabFixture(hosts.eight_cards()) as lab:
        assert lab.run("nova-mig", "apply", timeout=900).returncode == 0
        nova_seconds(lab)
        nova = statistics.median(nova_seconds(lab) for _ in range(5))
        pid = lab.call(agent.start)
        lab.call(quiet)
        seconds, requests = lab.call(quiet_passes, 10)
        yield None, f"Nova's own vGPU update: {nova:.1f} s"
        yield (
            seconds <= nova / 8,
            f"quiet pass: {seconds:.2f} s, 1/{nova / seconds:.1f} (target 1/8)",
        )
        yield requests <= 3, f"quiet pass: {requests:g} requests (target 3)"
        early, late = lab.call(megabytes_over, pid, PASSES)
        yield (
            late < 120 and late < early * 1.03,
            f"agent: {early:.1f} MB after {PASSES // 10} passes, {late:.1f} MB after {PASSES} "
            "(target 120, and within 3%)",
        )
        slowest = max(lab.call(seconds_to_fence, card) for card in hosts.CARDS[:FAULTS])
        yield slowest <= 5, f"fault to fence: {slowest:.1f} s, the slowest of {FAULTS} (target 5)"
