"""Offers, fences and retirement."""

from dataclasses import replace

from nova_mig.model.finding import Capacity, Severity
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.scenarios import (
    CLASS_1G,
    CLASS_2G,
    CLASS_3G,
    GPU,
    TYPE_1G,
    VF0,
    VF1,
    VF2,
    VF3,
    VF4,
)
from tests.support.world import NOW, World, read_config

AGGREGATE = "a0000000-0000-4000-8000-000000000000"
ORPHANED = {**s.PUBLISHED, CLASS_2G: [VF2, VF4]}


class Offers(RuleTest):
    def test_sixteen_for_seven(self):
        world = World(s.sixteen_for_seven())
        self.assert_findings(world, ("capacity-overstated", GPU))
        self.assertEqual((Capacity("VGPU", 16, 7, 0),), world.assess().capacity)
        steps = self.assert_steps(
            world, *(("fence", vf) for vf in s.ALL[7:]), *(("pin", vf) for vf in s.ALL[:7])
        )
        self.assertTrue(steps[-1].needs_settle)

    def test_an_old_nova_keeps_fenced_providers_and_that_is_no_fault(self):
        world = World(s.sixteen_for_seven(nova_release=25))
        world.apply()
        world.nova_update()
        self.assertEqual((16, {"VGPU": 7}), (len(world.offers), world.free()))
        self.assertEqual({Severity.INFO}, {finding.severity for finding in world.assess().findings})

    def test_a_cap_is_overstated_for_the_whole_host(self):
        document = {**s.sixteen_for_seven(), "nova_conf": s.conf({TYPE_1G: []}, {TYPE_1G: 3})}
        self.assert_findings(document, ("capacity-overstated", TYPE_1G))

    def test_another_class_stays_fenced_until_nova_rewrites_it(self):
        world = World(s.pinned(providers={CLASS_1G: [VF0, VF1, VF2], CLASS_3G: [VF3]}))
        self.assert_findings(world, ("inventory-stale", VF2))
        self.assert_steps(world, ("fence", VF2))
        world.apply()
        self.assertIs(Severity.INFO, self.finding(world, "inventory-stale").severity)

    def test_a_fence_that_is_no_longer_true_is_lifted(self):
        world = World(s.pinned())
        world.offers[VF1].reserved = 1
        self.assert_findings(world, ("fence-stale", VF1))
        self.assert_steps(world, ("lift", VF1))

    def test_a_provider_that_nova_has_yet_to_make(self):
        document = s.pinned(providers={CLASS_1G: [VF0, VF1], CLASS_2G: [VF2]})
        self.assertEqual((VF3,), self.finding(document, "provider-pending").vfs)
        self.assert_steps(document)

    def test_the_plan_lists_what_nova_will_delete(self):
        labelled = {
            "class": "VGPU",
            "vfs": s.ALL,
            "traits": ["CUSTOM_GOLD"],
            "aggregates": [AGGREGATE],
        }
        for release, lost in ((34, (("CUSTOM_GOLD",), (AGGREGATE,))), (25, ((), ()))):
            document = {**s.sixteen_for_seven(nova_release=release), "providers": [labelled]}
            fence = World(document).assess().steps[0]
            self.assertEqual(lost, (fence.lost_traits, fence.lost_aggregates))


class Retirement(RuleTest):
    """Safety rule 4."""

    def retired(self, refresh=300):
        text = f"{s.conf(s.USUAL)}[compute]\nresource_provider_association_refresh = {refresh}\n"
        world = World(s.pinned(mapping=text, providers=ORPHANED))
        self.assert_findings(world, ("provider-orphan", VF4))
        self.assert_steps(world, ("fence", VF4), ("retire", VF4))
        world.apply()
        return world

    def test_it_is_deleted_after_twice_the_refresh_interval(self):
        world = self.retired()
        world.now += 600
        self.assertIs(Severity.INFO, self.finding(world, "provider-retired").severity)
        self.assert_steps(world)
        world.now += 1
        self.assert_steps(world, ("delete", VF4))

    def test_the_interval_that_nova_started_with_counts(self):
        world = self.retired(refresh=1)
        world.started_at, world.started_with = NOW - 9, read_config(s.conf(s.USUAL))
        world.now += 599
        self.assert_steps(world)

    def test_a_cache_that_never_expires_needs_a_restart(self):
        world = self.retired(refresh=0)
        world.now += 10**6
        self.assert_steps(world)
        world.started_at, world.started_with = NOW - 9, world.config
        self.assert_steps(world)
        world.started_at = NOW + 9
        self.assert_steps(world, ("delete", VF4))

    def test_one_with_an_allocation_is_reported_and_kept(self):
        world = self.retired()
        world.now += 10**6
        world.retired[0] = replace(world.retired[0], consumers=(s.server_id(1),))
        self.assert_findings(world, ("retired-in-use", VF4))
        self.assert_steps(world)

    def test_everything_stops_when_nova_puts_one_back(self):
        world = self.retired()
        world.now += 10**6
        world.offers = World(s.pinned(providers=ORPHANED)).offers
        self.assertEqual(VF4, self.finding(world, "provider-returned").subject)
        self.assert_steps(world)
        away = World(s.host(providers=ORPHANED, servers=[s.server(1, "stopped", [VF0], [7])]))
        away.retired = world.retired
        self.assert_steps(away, ("restore", VF0))  # Or nova-compute could not be restarted.
        world.started_at, world.started_with = NOW + 9, world.config
        self.assert_steps(world, ("fence", VF4), ("retire", VF4), ("delete", VF4))
