"""Races a scheduler's claims against a repair, inside a lab whose Placement is on MySQL."""

import contextlib
import random
import threading
import time
import uuid
from collections import Counter
from unittest import mock

from nova_mig.errors import BadInput
from nova_mig.host.site import LiveHost
from nova_mig.lab import cloud, mysql
from nova_mig.model.step import Action
from nova_mig.systems.openstack.placement_api import PlacementApi
from tests.support import cli, inside
from tests.support import scenarios as s

ROOT = cloud.provider_uuid(s.HOST)
# Orphans with an mdev, and mapped VFs with an mdev of the wrong type.
ORPHANS, STALE = s.ALL[:4], s.ALL[4:7]
SCENARIO = s.host({s.TYPE_2G: STALE}, {}, [s.gpu(s.SEVEN)], nova_release=29, database="mysql")
LEAD = 0.04  # A claim starts up to this long before or after our write: about its own length.


def dangling():
    """Placement's API hides an allocation whose provider is gone, so this asks the database."""
    with contextlib.closing(mysql.connect(database="placement")) as connection:
        return connection.cursor().execute(
            "SELECT id FROM allocations WHERE resource_provider_id NOT IN "
            "(SELECT id FROM resource_providers)"
        )


class Claim(threading.Thread):
    def __init__(self, vf, delay):
        super().__init__()
        self.vf, self.delay, self.server, self.won = vf, delay, str(uuid.uuid4()), False
        self.start()

    def run(self):
        time.sleep(self.delay)
        with contextlib.suppress(BadInput):
            cloud.claim(self.server, ROOT, {cloud.provider_uuid(inside.name(self.vf)): s.CLASS_2G})
            self.won = True


def add_provider(vf):
    name = inside.name(vf)
    body = {"name": name, "uuid": cloud.provider_uuid(name), "parent_provider_uuid": ROOT}
    cloud.placement("POST", "/resource_providers", body)
    inside.offer(vf, s.CLASS_2G)


def clear(claims):
    for claim in claims:
        if claim.won:
            cloud.placement("DELETE", f"/allocations/{claim.server}")
    for found in cloud.placement("GET", "/resource_providers")["resource_providers"]:
        if found["uuid"] != ROOT:
            cloud.placement("DELETE", f"/resource_providers/{found['uuid']}")


def _round(rng, tally):
    """One apply, with a claim aimed at the fence of each VF, and another at what follows it."""
    present = {vf for vf, _ in inside.mdevs().values()}
    for number, vf in enumerate([*ORPHANS, *STALE]):
        add_provider(vf)
        if vf not in present:
            inside.make_mdev(number, vf, s.TYPE_1G)
    before, claims, take, request = inside.mdevs(), [], LiveHost.take, PlacementApi.request
    aimed = []

    def racing_take(site, host, step, stop):
        won = any(claim.won for claim in claims if claim.vf == step.vf)
        if step.action in (Action.FENCE, Action.REMOVE, Action.RETIRE) and not won:
            aimed[:] = [step]
            if step.action is Action.REMOVE:
                fire()
        take(site, host, step, stop)

    def racing_request(api, method, path, body=None):
        if method == "PUT" and aimed:
            fire()
        return request(api, method, path, body)

    def fire():
        step = aimed.pop()
        tally[f"at a {step.action.value}"] += 1
        claims.append(Claim(step.vf, rng.uniform(0, 2 * LEAD)))
        time.sleep(LEAD)

    with (
        mock.patch.object(LiveHost, "take", racing_take),
        mock.patch.object(PlacementApi, "request", racing_request),
    ):
        cli.nova_mig("apply")
    for claim in claims:
        claim.join()
    state = inside.state()
    for vf in {claim.vf for claim in claims if claim.won}:
        provider = state.of(vf)
        tally["won"] += 1
        tally["lost its provider"] += not (
            provider and provider["parent"] and provider["inventories"]
        )
        tally["lost its slice"] += before.get(state.on(vf)) != (vf, s.TYPE_1G)
    tally["dangling"] += dangling()
    tally["races"] += len(claims)
    tally["removed"] += len(before) - len(state.mdevs)
    clear(claims)


def race_the_repair(races):
    cloud.placement("PUT", f"/resource_classes/{s.CLASS_2G}")
    rng, tally = random.Random(2008883), Counter()
    # In a short run it can be that no claim wins, which would prove nothing.
    outcomes = ("won", "removed", "at a retire")
    while tally["races"] < (races if all(tally[name] for name in outcomes) else 10 * races):
        _round(rng, tally)
    return dict(tally)


def race_a_plain_delete(races, enough):
    """Returns how many races were run, and how many allocations they left with no provider."""
    rng, vf, number = random.Random(2008883), ORPHANS[0], 0
    while number < races and dangling() < enough:
        number += 1
        add_provider(vf)
        claim = Claim(vf, rng.uniform(0, 2 * LEAD))
        time.sleep(LEAD * 1.5)
        with contextlib.suppress(BadInput):
            url = f"/resource_providers/{cloud.provider_uuid(inside.name(vf))}"
            cloud.placement("DELETE", url)
        claim.join()
        if inside.state().of(vf):
            clear([claim])
    return number, dangling()
