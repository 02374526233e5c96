"""Busy VFs (safety rule 1), and the findings that name a server."""

from dataclasses import replace

from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.plan import policies
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.scenarios import (
    CLASS_1G,
    CLASS_2G,
    GPU,
    TYPE_1G,
    TYPE_2G,
    VF0,
    VF1,
    VF2,
    VF4,
    mdev,
    server,
)
from tests.support.world import World

SERVER = (s.server_id(1),)


def two_slices(mapping=None, providers=None, **more):
    mapping, providers = mapping or {TYPE_1G: [VF0, VF1]}, providers or {CLASS_1G: [VF0, VF1]}
    return s.host(mapping, providers, [s.gpu(s.SEVEN[:2])], **more)


class Busy(RuleTest):
    def on_an_orphan(self, *servers):
        return two_slices(
            {TYPE_1G: [VF0]},
            {CLASS_1G: [VF0, VF4]},
            mdevs=[mdev(1, VF4, TYPE_1G), mdev(2, VF0, TYPE_1G)],
            servers=servers,
        )

    def test_an_idle_orphan_loses_everything(self):
        self.assert_steps(self.on_an_orphan(), ("fence", VF4), ("remove", VF4), ("retire", VF4))

    def test_an_allocation_alone_protects_it(self):
        document = self.on_an_orphan(server(1, "building", [VF4]))
        self.assert_steps(document)
        self.assertEqual(SERVER, self.finding(document, "provider-orphan-in-use").servers)

    def test_a_stopped_domain_alone_protects_it(self):
        document = self.on_an_orphan(server(1, "stopped", [], [1]))
        self.assert_steps(document)
        self.assertEqual(
            SERVER, self.assert_findings(document, ("mdev-unallocated", VF4))[0].servers
        )

    def test_a_guest_that_only_the_driver_knows_protects_it(self):
        world = World(self.on_an_orphan())
        world.machine.vgpus[s.mdev_id(1)].open = True
        self.assert_steps(world)

    def test_a_server_being_built_gets_an_idle_mdevs_slice(self):
        document = two_slices(
            {TYPE_1G: [VF0, VF1, VF2]},
            {CLASS_1G: [VF0, VF1, VF2]},
            mdevs=[mdev(1, VF0, TYPE_1G), mdev(2, VF1, TYPE_1G)],
            servers=[server(1, "building", [VF2])],
        )
        self.assert_steps(document, ("fence", VF1), ("remove", VF1), ("pin", VF2))

    def test_more_servers_than_slices_are_named(self):
        servers = [server(n, "building", [vf]) for n, vf in ((2, VF0), (3, VF1), (1, VF2))]
        finding = self.finding(
            two_slices({TYPE_1G: [VF0, VF1, VF2]}, {CLASS_1G: [VF0, VF1, VF2]}, servers=servers),
            "capacity-overstated",
        )
        self.assertEqual((SERVER, False), (finding.servers, finding.automatic))

    def test_two_claims_on_one_vf(self):
        document = s.pinned(
            servers=[server(1, "running", [VF0], [1]), server(2, "building", [VF0])]
        )
        self.assertIn(
            s.server_id(2), self.assert_findings(document, ("capacity-overstated", GPU))[0].servers
        )

    def test_a_fence_on_an_allocated_provider_is_lifted(self):
        world = World(s.pinned(servers=[server(1, "running", [VF0], [1])]))
        world.offers[VF0].reserved = 1
        self.assert_findings(world, ("fence-stale", VF0))
        self.assert_steps(world, ("lift", VF0))

    def test_a_spare_definition_beside_a_servers_mdev_goes(self):
        mdevs = [
            mdev(1, VF0, TYPE_1G),
            mdev(2, VF1, TYPE_1G),
            mdev(3, VF0, TYPE_1G, defined=True, active=False),
        ]
        self.assert_steps(
            two_slices(mdevs=mdevs, servers=[server(1, "running", [VF0], [1])]), ("undefine", VF0)
        )

    def test_a_definition_that_a_build_may_take_is_started(self):
        mdevs = [mdev(2, VF1, TYPE_1G), mdev(3, VF0, TYPE_1G, defined=True, active=False)]
        steps = self.assert_steps(
            two_slices(mdevs=mdevs, servers=[server(1, "building", [VF0])]), ("pin", VF0)
        )
        self.assertEqual(s.mdev_id(3), steps[0].target.uuid)


class Conflicts(RuleTest):
    def test_a_new_type_and_class_give_one_finding(self):
        held = {
            "mdevs": [mdev(1, VF0, TYPE_1G), mdev(2, VF1, TYPE_1G)],
            "servers": [server(1, "running", [VF0], [1])],
        }
        document = two_slices({TYPE_1G: [VF1], TYPE_2G: [VF0]}, **held)
        self.assertEqual(SERVER, self.assert_findings(document, ("mdev-conflict", VF0))[0].servers)
        self.assert_steps(document)

    def test_a_new_class(self):
        document = s.pinned(
            providers={**s.PUBLISHED, CLASS_1G: [VF1], "VGPU": [VF0]},
            servers=[server(1, "running", [VF0], [1])],
        )
        self.assert_findings(document, ("class-conflict", VF0))
        self.assert_steps(document)

    def test_a_running_server_without_its_gpu(self):
        document = s.pinned(servers=[server(1, "running", [VF0, VF1], [1])])
        self.assertEqual(
            SERVER, self.assert_findings(document, ("server-without-gpu", VF1))[0].servers
        )

    def test_a_server_that_is_still_arriving_is_no_fault(self):
        world = World(s.pinned(servers=[server(1, "running", [VF0])]))
        world.domains[0] = replace(world.domains[0], arriving=True)
        self.assert_findings(world)

    def test_a_migration_may_hold_a_servers_allocation(self):
        self.assert_findings(
            s.pinned(servers=[server(1, "stopped", [], [1]), server(2, "building", [VF0])])
        )

    def test_two_servers_on_each_others_mdevs(self):
        document = s.pinned(
            servers=[server(1, "running", [VF0], [2]), server(2, "running", [VF1], [1])]
        )
        self.assert_findings(document, ("mdev-unallocated", VF0), ("mdev-unallocated", VF1))


class MissingMdevs(RuleTest):
    def restores(self, document):
        steps = World(document).assess().steps
        return [
            (m.uuid, m.vf, m.type)
            for step in steps
            if step.action.value == "restore"
            for m in [step.target]
        ]

    def test_restoring_comes_first(self):
        document = s.host(
            providers={**s.PUBLISHED, CLASS_2G: [VF2, VF4]},
            servers=[server(1, "stopped", [VF1], [1])],
        )
        first = World(document).assess().steps[0]
        self.assertEqual(
            ("restore", VF1, False), (first.action.value, first.vf, first.needs_settle)
        )
        self.assertEqual(SERVER, self.finding(document, "mdev-missing").servers)

    def test_several_are_paired_in_sorted_order(self):
        self.assertEqual(
            [(s.mdev_id(1), VF1, TYPE_1G), (s.mdev_id(2), VF2, TYPE_2G)],
            self.restores(s.host(servers=[server(1, "stopped", [VF2, VF1], [2, 1])])),
        )

    def test_a_definition_beats_the_order(self):
        defined = [mdev(1, VF2, TYPE_2G, defined=True, active=False)]
        self.assertEqual(
            [(s.mdev_id(1), VF2, TYPE_2G), (s.mdev_id(2), VF1, TYPE_1G)],
            self.restores(
                s.host(mdevs=defined, servers=[server(1, "stopped", [VF2, VF1], [2, 1])])
            ),
        )

    def test_an_orphans_type_follows_from_its_class(self):
        document = s.host(
            providers={**s.PUBLISHED, CLASS_2G: [VF2, VF4]},
            servers=[server(1, "stopped", [VF4], [1])],
        )
        self.assertEqual([(s.mdev_id(1), VF4, TYPE_2G)], self.restores(document))

    def test_with_no_slice_it_says_so(self):
        document = s.host(gpus=[s.gpu(s.SEVEN[:2])], servers=[server(1, "stopped", [VF2], [1])])
        self.assertEqual([], self.restores(document))
        self.assertIn(f"Create a slice for {TYPE_2G}", self.finding(document, "mdev-missing").fix)

    def test_an_allocated_vf_is_not_emptied_for_it(self):
        document = s.pinned(servers=[server(1, "stopped", [VF0], [9])])
        self.assert_steps(document)
        self.assertFalse(self.finding(document, "mdev-missing").automatic)

    def test_no_pin_takes_the_vf_that_it_may_belong_on(self):
        servers = [server(1, "stopped", [], [9]), server(2, "building", [VF0])]
        self.assert_steps(two_slices(servers=servers), ("pin", VF1))

    def test_it_is_reported_even_when_nova_conf_is_unusable(self):
        host = World(
            s.host({TYPE_1G: [VF0, VF0]}, servers=[server(1, "stopped", [VF0], [1])])
        ).observe()
        self.assertFalse(self.finding(assess(host), "mdev-missing").automatic)
        self.assert_steps(assess(host))


class UnknownType(RuleTest):
    def lost_on_an_unmapped_vf(self, mapping):
        servers = [server(1, "stopped", [VF4], [1])]
        return World(
            s.host(s.conf(mapping, classes={}), {"VGPU": [VF0, VF2, VF4]}, servers=servers)
        )

    def test_the_class_vgpu_gives_no_type_away(self):
        world = self.lost_on_an_unmapped_vf({TYPE_2G: [VF2]})
        self.assertIn("outage of the whole host", self.finding(world, "mdev-missing").message)
        self.assertIn("virsh undefine", self.finding(world, "mdev-missing").fix)

    def test_no_slice_of_its_card_is_pinned_meanwhile(self):
        world = self.lost_on_an_unmapped_vf({TYPE_1G: [VF0], TYPE_2G: [VF2]})
        world.apply()
        self.assertEqual({}, world.machine.vgpus)

    def test_a_pin_for_a_server_takes_no_uuid_that_is_active_elsewhere(self):
        twins = [mdev(1, VF0, TYPE_1G, defined=True, active=False), mdev(1, VF1, TYPE_1G)]
        world = World(two_slices(mdevs=twins, servers=[server(1, "building", [VF0])]))
        world.excluded = (VF1,)
        (step,) = self.assert_steps(world, ("pin", VF0))
        self.assertNotEqual(s.mdev_id(1), step.target.uuid)


class SlippedClaims(RuleTest):
    def slipped(self, **more):
        servers = [server(1, "building", [VF1])]
        return World(s.host(mdevs=[mdev(1, VF0, TYPE_1G)], servers=servers, **more))

    def test_moving_a_slice_to_a_claim_waits_for_no_build(self):
        steps = self.slipped(gpus=[s.gpu(s.SEVEN[:1])]).assess().steps
        moves = [(step.action.value, step.vf) for step in steps if step.skips_waits]
        self.assertEqual([("remove", VF0), ("pin", VF1)], moves)
        self.assertFalse(any(step.waits_for_builds for step in steps))

    def test_with_a_free_slice_nova_needs_no_help(self):
        self.assertFalse(any(step.skips_waits for step in self.slipped().assess().steps))

    def test_a_pin_goes_with_the_removal_that_makes_room_under_the_cap(self):
        far = s.vf(0, s.GPU2)
        world = World(
            s.host(
                s.conf({TYPE_1G: [VF0, far]}, caps={TYPE_1G: 1}),
                {CLASS_1G: [VF0, far]},
                [s.gpu(s.SEVEN[:1]), s.gpu(s.SEVEN[:1], s.GPU2)],
                mdevs=[mdev(1, VF0, TYPE_1G)],
                servers=[server(1, "building", [far])],
            )
        )
        result = world.assess()
        self.assertIn(far, [step.vf for step in result.steps])
        self.assertEqual((), policies.only_cards([s.GPU2])(result, result.plan).steps)
