"""How often an mdev change costs a real build, with the wait for builds and without it."""

import contextlib
import os
import random
import threading
import time
from collections import Counter
from pathlib import Path

from nova_mig.lab.fixture import LabFixture
from tests.support import agent, cli, inside, servers
from tests.support import scenarios as s
from tests.support.scenarios import CLASS_1G, TYPE_1G, TYPE_2G, TYPE_3G, VF0, VF1, VF3, VF4

BUILDS = int(os.environ.get("NOVA_MIG_BENCH_BUILDS", 600))
MOST_FAILURES = 0.01  # Nova offers no lock, so a target of none would be met by chance.


def plant(done):
    """On VFs that are not mapped, with the slices that no mapped type uses."""
    number = 0
    while not done.wait(0.5):
        for vf, kind in ((VF3, TYPE_3G), (VF4, TYPE_2G)):
            with contextlib.suppress(OSError):
                inside.make_mdev(number := number + 1, vf, kind)


def cause_of_failure(server):
    found = servers.settled(server)
    if found["status"] != "ACTIVE":
        # With one host to try, the server's own fault says only that none is left.
        return "; ".join(servers.errors(server)) or found["fault"]["message"]
    return None if servers.has_its_gpu(found) else "ACTIVE without its GPU"


def prepare():
    assert cli.nova_mig("apply").status == 0
    servers.add_flavor("plain")
    servers.add_flavor("sliced", CLASS_1G)


def churn(builds, build_wait):
    inside.set_options(agent_build_wait=build_wait)
    agent.start()
    done, rng, started = threading.Event(), random.Random(2008883), time.monotonic()
    threading.Thread(target=plant, args=(done,)).start()
    made, failed, undeleted = Counter(), Counter(), 0
    try:
        while made.total() < builds:
            time.sleep(rng.uniform(0, 2))
            # Never two with a GPU: Nova's scheduler then gives both one VF, and fails the second.
            flavors = ["sliced", "plain", "plain"][: rng.randint(1, 3)]
            made.update(flavors)
            batch = list(map(servers.launch, flavors))
            failed.update(filter(None, map(cause_of_failure, batch)))
            while batch := [found["id"] for found in servers.delete(*batch)]:
                undeleted += len(batch)
            Path("/run/progress").write_text(f"{made} {failed} {undeleted}\n")
    finally:
        done.set()
    agent.send(15)
    agent.wait()
    removals = agent.LOG.read_text().count("] remove the")
    return made, failed, undeleted, removals, time.monotonic() - started


def measure():
    yield None, "Builds, one to three at a time, while stale mdevs are planted without pause"
    with LabFixture(s.host({TYPE_1G: [VF0, VF1]}, {}, cloud=True)) as lab:
        lab.call(prepare)
        runs = ("as shipped", BUILDS, agent.SHIPPED_WAIT), ("with no wait", BUILDS // 10, 0)
        for name, builds, wait in runs:
            made, failed, undeleted, removals, seconds = lab.call(churn, builds, wait)
            yield (
                failed.total() <= made.total() * MOST_FAILURES if wait else None,
                f"{name}: {failed.total()} of {made.total()} builds failed ({made['sliced']} had "
                f"a GPU), and {undeleted} deletes, beside {removals} removals in {seconds:.0f} s",
            )
            for cause, number in failed.items():
                yield None, f"    {number} times: {cause}"
