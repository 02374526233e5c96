"""vacate's search against brute force, and the channel that carries its drains."""

import dataclasses
import itertools
import json
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import testtools

from nova_mig.model.channel import DrainWish, Mark
from nova_mig.model.cloud import ServerGroup
from nova_mig.rules.channel import drains, texts
from nova_mig.rules.fleet.plan import verify
from tests.support import clouds, depth, pools
from tests.support.pools import PLAIN, at, node, report

FIXED = frozenset()


def fleet(rng):
    def card(busy):
        return pools.random_report(rng, busy, **({"marks": FIXED} if rng.random() < 0.25 else {}))

    source = node("a", *(card(rng.choice([0.3, 0.6])) for _ in range(rng.randint(1, 2))))
    others = [
        node(name, *(card(0.4) for _ in range(rng.randint(1, 2))), room=rng.choice([1, 2, 3, 64]))
        for name in "bcd"[: rng.randint(1, 3)]
    ]
    cloud = pools.cloud_of(source, *others, zones={"d": rng.choice(["nova", "west"])})
    group, movers = ServerGroup("g", "anti-affinity", 1, ()), []
    for provider in source.vfs:
        is_apart = rng.random() < 0.25
        mover = pools.mover(source, provider, group="g" if is_apart else None)
        movers.append(replace(mover, group=group if is_apart else None))
    return cloud, movers


def has_a_way(cloud, movers):
    """Tries every place for every server."""
    cards = [
        c for c in pools.pool_of(*cloud.nodes[1:]) if cloud.hypervisors[c.node.uuid].zone == "nova"
    ]

    def settle(rest, taken):
        if not rest:
            return True
        mover, profile = rest[0], pools.profile_of(rest[0])
        for card, place in itertools.product(cards, PLAIN[profile].places):
            here = [other for other, there, _ in taken if there.node is card.node]
            used = [*card.report.busy, *(p for _, there, p in taken if there is card)]
            if (
                (Mark.ACCEPTS in card.report.marks or place in card.report.slices)
                and not any(place.mask & other.mask for other in used)
                and len(here) < card.node.inventories[0].free
                and not (mover.group and any(other.group for other in here))
                and settle(rest[1:], [*taken, (mover, card, place)])
            ):
                return True
        return False

    return settle(sorted(movers, key=pools.profile_of, reverse=True), [])


class Searching(testtools.TestCase):
    def test_it_finds_a_way_whenever_brute_force_does(self):
        seen = Counter()
        for seed in range(depth.size(quick=300, usual=600, slow=5000)):
            cloud, movers = fleet(random.Random(seed))
            if not 0 < len(movers) <= 6:
                continue
            cloud, found, plan = pools.vacated(cloud, movers)
            self.assertEqual(has_a_way(cloud, movers), not found.homeless, seed)
            self.assertEqual([], verify.verify(cloud, plan), seed)
            seen[bool(found.homeless)] += 1
        self.assertGreater(min(seen[True], seen[False]), 50, seen)

    def test_a_server_gives_up_its_best_place_to_one_that_has_no_other(self):
        """The 2g would spoil least on b, which has the CPU for one server, and the only 1g."""
        both = at("2g.10gb@0", "1g.5gb@2")
        tight = report(at("2g.10gb@0", "1g.5gb@2"), frozenset(), FIXED)
        other = report(at("2g.10gb@0"), frozenset(), FIXED)
        source = node("a", report(both, both))
        cloud = pools.cloud_of(source, node("b", tight, room=1), node("c", other))
        _, found, _ = pools.vacated(cloud, [pools.mover(source, p) for p in source.vfs])
        self.assertEqual(["c", "b"], [home.node.name for home in found.homes])

    def test_a_server_with_two_slices_gets_both_on_one_host(self):
        halves, half = at("3g.20gb@0", "3g.20gb@4"), at("3g.20gb@0")
        source = node("a", report(halves, halves))
        one, other = (pools.mover(source, provider) for provider in source.vfs)
        mover, full = replace(one, held={**one.held, **other.held}), report(halves, half)
        for hosts, ways in (
            ([node("b", full), node("c", full)], []),
            ([node("b", full, full)], ["b"]),
        ):
            cloud, _, plan = pools.vacated(pools.cloud_of(source, *hosts), [mover])
            self.assertEqual([(to, 2) for to in ways], [(m.to, len(m.classes)) for m in plan.moves])
            self.assertEqual([], verify.verify(cloud, plan))


class Channel(testtools.TestCase):
    def test_a_text_comes_back_whole_or_cut_between_characters(self):
        for text in ("", "a", "ab c", "né 😀 \u4e2d", "é" * 200, "😀" * 29 + "abc😀"):
            held = texts.encode("X_", text)
            self.assertTrue(all(0 < number < 2**31 for number in held.values()), held)
            back = texts.decode("X_", held)
            self.assertTrue(
                text.startswith(back) and len(back.encode()) >= min(117, len(text)), back
            )

    def test_what_someone_else_has_written_stays_printable(self):
        self.assertEqual("[2J", texts.decode("X_", {"X_0": 0x1B5B32, "X_1": 0x4A0A, "X_3": 65}))

    def test_the_stored_form_of_a_drain(self):
        told = report(frozenset(), frozenset())
        sample = json.loads((Path(__file__).parents[1] / "data/drain-1.json").read_text())
        provider = replace(pools.card_provider("a", clouds.CARDS[0], told), numbers=sample)
        wish, now = DrainWish(77, 1_800_000_600, False, "nova-mig vacate: fans"), 1_800_000_000
        self.assertEqual(wish, drains.wish_of(provider, now))
        self.assertEqual("WORKING", drains.ANSWER.to(provider, 77).name)
        self.assertEqual((now, "fans"), dataclasses.astuple(drains.drained(provider)))
        self.assertIsNone(drains.wish_of(provider, now + 600))
        self.assertIsNone(drains.wish_of(provider, now - 30 * 86400))
