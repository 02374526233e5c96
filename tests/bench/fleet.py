"""audit --fleet --placement-only against the raw requests that it needs."""

import contextlib
import gc
import io
import multiprocessing
import random
import statistics
import sys
import time
from dataclasses import replace
from unittest import mock

import requests

from nova_mig.cmd import main
from nova_mig.fleet.observe import FleetObserver
from nova_mig.lab import paths
from nova_mig.lab.fixture import LabFixture
from nova_mig.model.address import PciAddress
from nova_mig.model.channel import HEARTBEAT
from nova_mig.model.cloud import Flavor
from nova_mig.rules.channel import traits
from nova_mig.rules.fleet.plan import cards, room, verify
from nova_mig.systems.openstack import cloud_api
from nova_mig.systems.openstack.compute_api import Compute
from tests.bench import hosts
from tests.bench.audit import timed
from tests.support import clouds, pools
from tests.support import scenarios as s

AUDIT = ["nova-mig", "audit", "--fleet", "--os-cloud=lab", "--placement-only"]


def raw(*more):
    start = time.monotonic()
    headers = {"X-Auth-Token": "admin", "OpenStack-API-Version": "placement 1.37"}
    for path in ("/resource_providers", "/allocation_candidates?resources=MEMORY_MB:1", *more):
        requests.get(paths.PLACEMENT_URL + path, headers=headers, timeout=600).json()
    return time.monotonic() - start


def plant_reports():
    """Of many layouts. Each confirms what the planted providers offer, as on a healthy cloud."""
    rng, now, real = random.Random(0), time.time(), frozenset([(s.CLASS_1G, 7)])
    clouds.plant_card_providers(
        [
            pools.card_provider(
                f"gpu{number:04}.test",
                card,
                replace(pools.random_report(rng, 0.9), real=real),
                heard_at=now,
            )
            for number in range(1000)
            for card in clouds.CARDS
        ]
    )


def _plan_and_verify(cloud, pool, need):
    found = room.Search(cloud, list(map(cards.up_to_date, pool)), need, pools.lookup).run()
    assert verify.verify(*pools.planned(cloud, found, need.profile)) == []


def read_and_plan():
    """Seconds for the read, and for the slowest plan. A lookup of a server is left out."""
    start = time.monotonic()
    cloud = FleetObserver(cloud_api.CloudApi(cloud_api.connect("lab", 600)), len).all_trees()
    read, plans = time.monotonic() - start, []
    # The planted providers have no allocations, so they are given those of which the reports tell.
    nodes = [
        pools.with_busy_providers(n, [(p.card, traits.decode(p.traits)) for p in n.card_providers])
        for n in cloud.nodes
    ]
    known = pools.cloud_of(*nodes, zones={n.name: f"z{i % 4}" for i, n in enumerate(nodes)})
    cloud = replace(known, observed_at=cloud.observed_at)
    for name, number in (
        ("7g.40gb", 1),
        ("7g.40gb", 120),
        ("3g.20gb", 150),
        ("1g.5gb", 200),
    ):
        start = time.monotonic()
        _plan_and_verify(cloud, cards.gather(cloud).cards, room.Need(number, name))
        plans.append(time.monotonic() - start)
    return read, max(plans), _vacate(cloud)


def _vacate(cloud):
    """A host with eight full cards, in the place of the first."""
    rng, addresses = random.Random(1), [PciAddress(card) for card in hosts.CARDS]
    told = [(address, pools.random_report(rng, 1)) for address in addresses]
    reports = tuple(
        pools.card_provider(cloud.nodes[0].name, *pair, heard_at=cloud.observed_at) for pair in told
    )
    full = pools.with_busy_providers(replace(cloud.nodes[0], card_providers=reports), told)
    start = time.monotonic()
    movers = [pools.mover(full, provider) for provider in full.vfs]
    cloud, found, plan = pools.vacated(replace(cloud, nodes=(full, *cloud.nodes[1:])), movers)
    assert (found.homeless, verify.verify(cloud, plan)) == ({}, [])
    return time.monotonic() - start


def whole_commands():
    """Seconds for each of three commands. Nova's side is answered from memory, and not counted."""
    cloud = FleetObserver(cloud_api.CloudApi(cloud_api.connect("lab", 600)), len).all_trees()
    known = pools.cloud_of(
        *cloud.nodes, zones={n.name: f"z{i % 4}" for i, n in enumerate(cloud.nodes)}
    )
    flavors = tuple(
        Flavor(
            f"{name}{size}", f"{name}{size}", size, 1024 * size, 0, ((f"resources:{name}", "1"),)
        )
        for name in (s.CLASSES[kind] for kind in pools.KINDS.values())
        for size in (1, 2, 4, 8)
    )
    answers = {"hypervisors": known.hypervisors, "flavors": flavors}
    answers.update(dict.fromkeys(("aggregates", "lives", "migrations"), ()), servers=None)
    seconds = {("audit", "--fleet"): [], ("availability",): [], ("balance",): []}
    fixed = {name: lambda *args, value=value, **more: value for name, value in answers.items()}
    with mock.patch.multiple(Compute, **fixed), contextlib.redirect_stdout(io.StringIO()):
        for words in [*seconds] * 3:
            start = time.monotonic()
            child = multiprocessing.get_context("fork").Process(target=_run, args=words)
            child.start()
            child.join()
            assert child.exitcode in (0, 3), words
            seconds[words].append(time.monotonic() - start)
    return list(map(statistics.median, seconds.values()))


def _run(*words):
    """With no cache left from what has run before."""
    for cached in (it for it in gc.get_objects() if type(it) is type(traits.decode)):
        cached.cache_clear()
    sys.argv = ["nova-mig", *words, "--os-cloud=lab"]
    sys.exit(main.main())


def _rounds(lab, *more):
    rows = [(lab.call(raw, *more), *lab.call(timed, AUDIT)[:2]) for _ in range(5)]
    return map(statistics.median, zip(*rows, strict=True))


def measure():
    with LabFixture(s.host("", {}, [])) as lab:
        lab.call(clouds.plant_hosts, 0, 100)
        _, small, _ = _rounds(lab)
        lab.call(clouds.plant_hosts, 100, 1000)
        floor, large, megabytes = _rounds(lab)
        lab.call(plant_reports)
        least, reported, _ = _rounds(lab, f"/allocation_candidates?resources={HEARTBEAT}:1")
        read, plan, vacate = lab.call(read_and_plan)
        audit, available, balanced = lab.call(whole_commands)
    yield (
        reported / least <= 1.5,
        f"with 4,000 reports: {reported:.1f} s, "
        f"{reported / least:.2f} times the raw requests (target 1.5)",
    )
    yield plan < read, f"make-room plans in {plan / read:.2f} of the read's {read:.1f} s"
    yield vacate < read, f"vacate plans for 8 full cards in {vacate / read:.2f} of that"
    for name, seconds, target in (("availability", available, 2), ("balance", balanced, 1.2)):
        ratio = seconds / audit
        yield (
            ratio < target,
            f"{name}: {seconds:.1f} s, {ratio:.2f} times the audit (target {target})",
        )
    ratio = large / floor
    yield ratio <= 2, f"1,000 hosts: {large:.1f} s, {ratio:.2f} times the raw requests (target 2)"
    yield megabytes < 400, f"1,000 hosts: {megabytes:.0f} MB (target 400)"
    yield large <= 10 * small, f"ten times the hosts take {large / small:.1f} times as long"
