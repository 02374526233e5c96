"""What usage makes of Nova's records, and the class of compute units."""

import json
from dataclasses import replace
from pathlib import Path

from nova_mig.model.channel import SliceHold
from nova_mig.model.cloud import Life, Migration, ServerAction
from nova_mig.model.nova import UNITS_CLASS
from nova_mig.model.placement import Inventory
from nova_mig.rules.channel import holds
from nova_mig.rules.fleet.audit import explain, survey
from nova_mig.rules.fleet.plan import availability, spans, usage
from tests.support import clouds, pools
from tests.support.pools import at, node, report
from tests.support.rules import RuleTest
from tests.support.scenarios import CLASS_1G, CLASS_3G, CLASS_7G

HOUR = 3600
M1, M3, M7 = (clouds.flavor(n, **{f"resources__{n}": 1}) for n in (CLASS_1G, CLASS_3G, CLASS_7G))


def life(flavor, began=0, ended=None, **more):
    made = Life(
        "a", "p", flavor, began * HOUR, ended and ended * HOUR, True, False, has_a_host=True
    )
    return replace(made, **more)


def did(*pairs):
    return [ServerAction(n.lstrip("!"), "", h * HOUR, h * HOUR, "", n[0] == "!") for n, h in pairs]


def resized(old, new, status="confirmed"):
    return Migration("m", "a", "resize", status, old_flavor=old, new_flavor=new)


class Usage(RuleTest):
    def hours(self, one, actions=(), moves=(), flavors=(M1, M3, M7)):
        """Of the first ten. With what is not sure."""
        numbers = spans.FlavorNumbers(flavors, [one], {"a": moves})
        meter = usage.Meter(clouds.cloud_of())
        pasts = [usage.Past(one, spans.of(one, actions, moves, numbers))]
        rows = usage.tally(meter, pasts, 0, 10 * HOUR)
        doubts = " ".join(usage.limits(meter, pasts, rows, 0, 10 * HOUR))
        return {row.resource_class: row.slice_hours for row in rows}, doubts

    def test_hours_are_cut_to_the_period(self):
        self.assertEqual(({CLASS_1G: 10}, ""), self.hours(life(M1, -5)))
        self.assertEqual(({CLASS_1G: 1}, ""), self.hours(life(M1, 2, 3)))
        self.assertEqual(({}, ""), self.hours(life(M1, 11)))

    def test_time_spent_shelved_does_not_count(self):
        actions = did(("shelve", 1), ("!unshelve", 2), ("unshelve", 4), ("shelve", 6))
        self.assertEqual({CLASS_1G: 3}, self.hours(life(M1, 0, 9, has_a_host=False), actions)[0])
        self.assertEqual({CLASS_1G: 7}, self.hours(life(M1, status="SHELVED"), actions)[0])

    def test_each_flavor_counts_for_its_own_time(self):
        actions = did(
            ("resize", 1),
            ("migrate", 2),
            ("!resize", 3),
            ("resize", 4),
            ("revertResize", 5),
            ("resize", 6),
        )
        moves = [resized(2, 3), resized(2, 1, "reverted"), resized(2, 3, "error"), resized(1, 2)]
        found = self.hours(life(M7), actions, moves)
        self.assertEqual(({CLASS_1G: 1, CLASS_3G: 5, CLASS_7G: 4}, ""), found)

    def test_a_former_flavor_that_is_not_sure_is_said_to_be_so(self):
        once = did(("resize", 4))
        hours, doubt = self.hours(life(M1), once, [resized(3, 1)])
        self.assertEqual(({CLASS_7G: 4, CLASS_1G: 6}, True), (hours, "inferred" in doubt))
        for moves in ([], [resized(2, 5)]):  # It is deleted; two other flavors are.
            hours, doubt = self.hours(life(M7), once, moves)
            self.assertEqual(({CLASS_7G: 10}, True), (hours, "no longer tells" in doubt))

    def test_card_hours_go_by_compute_units(self):
        meter = usage.Meter(clouds.cloud_of(node("a", report(at(), at()))))
        rows = (usage.Row("p", name, slice_hours=7) for name in (CLASS_3G, "alias:x"))
        self.assertEqual((1, [3, None]), (meter.cards, list(map(meter.card_hours, rows))))


def with_units(flavor, number):
    return replace(flavor, specs=(*flavor.specs, (f"resources:{UNITS_CLASS}", str(number))))


def offering(name, total, used=0):
    host = clouds.node(name, *clouds.seven())
    own = (Inventory(UNITS_CLASS, total, used, None),) if total else ()
    return replace(host, inventories=(*host.inventories, *own))


class Units(RuleTest):
    def codes(self, nodes, *flavors):
        found = survey.survey(clouds.cloud_of(*nodes, flavors=flavors), {}, [], 0).findings
        return [(f.code, f.subject) for _, f in found if "units" in f.code]

    def test_the_audit_finds_a_wrong_flavor_and_a_host_that_lacks_them(self):
        self.assertEqual([], self.codes([offering("a", 0)], M1))
        self.assertEqual([], self.codes([offering("a", 7)], with_units(M1, 1)))
        for flavor in (M1, with_units(M1, 2)):
            self.assertEqual(
                [("flavor-units-wrong", CLASS_1G)], self.codes([offering("a", 7)], flavor)
            )
        hosts = [offering("a", 0), offering("b", 4), offering("c", 14)]
        self.assertEqual(
            [("units-missing", "a"), ("units-missing", "b")], self.codes(hosts, with_units(M1, 1))
        )

    def test_they_count_in_what_fits(self):
        cloud, flavor = pools.cloud_of(offering("a", 7, 4), offering("b", 0)), with_units(M1, 1)
        self.assertEqual([3], [room.now for room in availability.rooms(cloud, [flavor], {})])
        *_, last = explain.stages(cloud, flavor, {UNITS_CLASS: (7, 5)})
        self.assertEqual((f"quota of {UNITS_CLASS}", 2), (last.name, last.fits))


class StoredHolds(RuleTest):
    def test_version_1(self):
        sample = json.loads((Path(__file__).parents[1] / "data/holds-1.json").read_text())
        provider = replace(
            pools.card_provider("a", clouds.CARDS[0], report(at(), at())), numbers=sample
        )
        expected = SliceHold(77, 1_800_000_600, ((4, 9),), "al", "talk", 5, 6, "p1", 63)
        self.assertEqual((expected,), holds.of(provider, 1_800_000_000))
        self.assertEqual((), holds.of(provider, 1_800_000_600))
