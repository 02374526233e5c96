"""The agent's quiet pass against Nova's own update, its memory, and how fast it fences."""

import os
import re
import signal
import statistics
import sys
import time

import psutil

from nova_mig.lab.fixture import LabFixture
from tests.bench import hosts, traced_agent
from tests.support import agent, inside
from tests.support import scenarios as s

PASSES = int(os.environ.get("NOVA_MIG_BENCH_PASSES", 300))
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


def heap_over(number):
    """An agent's live bytes at rest, after a third of the passes and after all."""
    agent.start(sys.executable, "-m", traced_agent.__name__)
    until(passes)
    sizes = []
    for goal in (number // 3, number):
        set_interval(0.1)
        until(lambda goal=goal: passes() >= goal, 2)
        set_interval(3600)
        quiet()
        agent.send(signal.SIGUSR2)
        until(traced_agent.ANSWER.exists)
        sizes.append(int(traced_agent.ANSWER.read_text()))
        traced_agent.ANSWER.unlink()
    return sizes


def megabytes(pid):
    return psutil.Process(pid).memory_info().rss / 1e6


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
            seconds <= nova / 10,
            f"quiet pass: {seconds:.2f} s, 1/{nova / seconds:.1f} (target 1/10)",
        )
        yield requests <= 3, f"quiet pass: {requests:g} requests (target 3)"
        resident = lab.call(megabytes, pid)
        yield resident < 120, f"agent: {resident:.0f} MB resident (target 120)"
        slowest = max(lab.call(seconds_to_fence, card) for card in hosts.CARDS[:FAULTS])
        yield slowest <= 5, f"fault to fence: {slowest:.1f} s, the slowest of {FAULTS} (target 5)"
        lab.call(agent.send, signal.SIGTERM)
        lab.call(agent.wait)
        early, late = lab.call(heap_over, PASSES)
        yield (
            late <= early * 1.01,
            f"live heap: {early / 1e6:.2f} MB after {PASSES // 3} passes, {late / 1e6:.2f} MB "
            f"after {PASSES} (target within 1%)",
        )
