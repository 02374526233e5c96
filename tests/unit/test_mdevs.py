"""Idle mdevs, definitions and pins."""

from dataclasses import replace

from nova_mig.rules.host.assessment import assess
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.scenarios import (
    CLASS_1G,
    GPU,
    TYPE_1G,
    TYPE_2G,
    TYPE_3G,
    VF0,
    VF1,
    VF2,
    VF3,
    VF4,
    mdev,
)
from tests.support.world import World


def small(mdevs=(), vfs=(VF0, VF1), slices=2, **more):
    return s.host(
        {TYPE_1G: vfs}, {CLASS_1G: vfs}, [s.gpu(s.SEVEN[:slices])], mdevs=list(mdevs), **more
    )


class Pins(RuleTest):
    def test_a_pinned_host_needs_nothing(self):
        result = World(s.pinned()).assess()
        self.assertEqual(((), ()), (result.findings, result.steps))

    def test_unpinned_slices_are_only_a_note_while_capacity_is_right(self):
        self.assert_findings(s.host())
        self.assertEqual((VF0, VF1, VF2, VF3), self.finding(s.host(), "slice-unpinned").vfs)
        self.assert_steps(s.host(), *(("pin", vf) for vf in (VF0, VF1, VF2, VF3)))

    def test_a_pin_is_stored_as_that_nova_would(self):
        for release, defined in ((25, False), (29, False), (30, True), (None, False)):
            pin = World(s.host(nova_release=release)).assess().steps[0].target
            self.assertEqual((defined, defined), (pin.defined, pin.autostart), release)

    def test_a_pin_is_transient_where_libvirt_cannot_define(self):
        host = replace(World(s.host()).observe(), can_define=False)
        self.assertFalse(assess(host).steps[0].target.defined)

    def test_a_pins_uuid_stays_the_same_in_every_release(self):
        pin = World(s.host()).assess().steps[0].target
        self.assertEqual("50f685a8-a1cc-511d-9913-b0d400000000", pin.uuid)

    def test_a_taken_uuid_is_skipped(self):
        first = World(s.host()).assess().steps[0].target.uuid
        guest = {**s.server(1, "stopped"), "mdevs": [first]}
        self.assertNotIn(
            first, [step.target.uuid for step in World(s.host(servers=[guest])).assess().steps]
        )

    def test_only_our_own_transient_mdev_gets_defined(self):
        world = World(small([mdev(1, VF0, TYPE_1G)]))
        world.apply()
        world.definitions.clear()
        self.assertEqual(VF1, self.finding(world, "pin-undefined").subject)
        self.assert_steps(world, ("define", VF1))

    def test_slices_go_to_mdevs_then_providers_then_the_rest(self):
        document = s.host(
            {TYPE_1G: [VF0, VF1, VF2, VF3]},
            {CLASS_1G: [VF2]},
            [s.gpu(s.SEVEN[:2])],
            mdevs=[mdev(1, VF3, TYPE_1G)],
        )
        self.assert_steps(document, ("pin", VF2))

    def test_never_pins_past_max_instances_across_cards(self):
        cards = [s.gpu(s.SEVEN), s.gpu(s.SEVEN, s.GPU2)]
        far = s.vf(9, s.GPU2)
        document = s.host(s.conf({TYPE_1G: []}, {TYPE_1G: 2}), {"VGPU": [far]}, cards)
        self.assert_steps(document, ("pin", VF0), ("pin", far))
        self.assert_findings(document)


class Leftovers(RuleTest):
    def test_an_mdev_of_the_former_type(self):
        document = s.pinned(
            mdevs=[
                mdev(1, VF0, TYPE_1G),
                mdev(2, VF1, TYPE_1G),
                mdev(3, VF3, TYPE_2G, defined=True),
            ]
        )
        self.assertEqual(VF3, self.finding(document, "mdev-stale").subject)
        self.assert_steps(
            document,
            *(("fence", VF2), ("fence", VF3), ("undefine", VF3), ("remove", VF3)),
            *(("pin", VF2), ("pin", VF3), ("lift", VF2), ("lift", VF3)),
        )

    def test_an_mdev_on_an_unmapped_vf(self):
        document = small([mdev(1, VF0, TYPE_1G), mdev(2, VF4, TYPE_1G)])
        self.assert_findings(document, ("mdev-stale", VF4), ("inventory-stale", VF1))

    def test_an_inactive_definition_leaves_a_total_that_nova_must_correct(self):
        providers = [{"class": CLASS_1G, "vfs": [VF0], "total": 2}]
        stale = [mdev(1, VF0, TYPE_1G, defined=True, active=False)]
        document = s.host({TYPE_1G: [VF0]}, providers, [s.gpu(s.SEVEN[:1])], mdevs=stale)
        self.assert_findings(document, ("definition-stale", VF0), ("inventory-stale", VF0))
        self.assert_steps(document, ("fence", VF0), ("undefine", VF0), ("pin", VF0))

    def test_more_mdevs_than_slices_renews_all_idle_ones(self):
        mdevs = [mdev(1, VF0, TYPE_1G, backed=False), mdev(2, VF1, TYPE_1G), mdev(3, VF2, TYPE_1G)]
        world = World(small(mdevs, (VF0, VF1, VF2)))
        self.assertEqual(GPU, self.finding(world, "mdev-surplus").subject)
        world.apply()
        self.assertEqual([True, True], [v.can_start for v in world.machine.vgpus.values()])

    def test_a_slice_that_changed_under_an_mdev(self):
        world = World(small([mdev(1, VF0, TYPE_1G, backed=False), mdev(2, VF1, TYPE_1G)]))
        self.assert_findings(world, ("mdev-surplus", GPU))
        world.apply()
        self.assertEqual([True, True], [v.can_start for v in world.machine.vgpus.values()])

    def test_a_stopped_servers_lost_slice_is_reported_and_not_chased_for_ever(self):
        mdevs = [mdev(1, VF0, TYPE_1G, backed=False), mdev(2, VF1, TYPE_1G)]
        world = World(small(mdevs, servers=[s.server(1, "stopped", [VF0], [1])]))
        self.assertEqual(1, world.apply())
        finding = self.finding(world, "mdev-surplus")
        self.assertEqual((False, (s.server_id(1),)), (finding.automatic, finding.servers))

    def test_more_mdevs_than_max_instances(self):
        mdevs = [mdev(n, s.vf(n), TYPE_1G) for n in range(3)]
        document = s.host(s.conf({TYPE_1G: []}, {TYPE_1G: 2}), {}, [s.gpu(s.SEVEN)], mdevs=mdevs)
        self.assert_findings(document, ("mdev-surplus", TYPE_1G))
        self.assert_steps(document, ("remove", VF2))


class Ownership(RuleTest):
    """Safety rule 5."""

    far = s.vf(0, s.GPU2)

    def beside(self, *mdevs, **more):
        document = s.pinned(gpus=[s.gpu(), s.gpu(s.SEVEN, s.GPU2)], **more)
        return {**document, "mdevs": [*document["mdevs"], *mdevs]}

    def test_another_tools_mdev_on_an_unmapped_card_stays(self):
        document = self.beside(mdev(9, self.far, TYPE_1G, defined=True))
        self.assert_findings(document)
        self.assert_steps(document)

    def test_an_mdev_under_an_orphan_goes_before_its_provider(self):
        providers = {**s.PUBLISHED, CLASS_1G: [VF0, VF1, self.far]}
        document = self.beside(mdev(9, self.far, TYPE_1G), providers=providers)
        self.assert_steps(document, *((verb, self.far) for verb in ("fence", "remove", "retire")))

    def test_our_pin_on_a_card_that_left_the_mapping_goes(self):
        earlier = World(s.host({TYPE_1G: [self.far]}, {}, [s.gpu(s.SEVEN, s.GPU2)]))
        pin = {"uuid": earlier.assess().steps[0].target.uuid, "vf": self.far, "type": TYPE_1G}
        self.assert_steps(self.beside(pin), ("remove", self.far))

    def test_a_definition_whose_parent_is_gone_goes_only_if_it_is_nvidias(self):
        gone = "0000:c1:00.4"
        ours, theirs = (
            mdev(n, gone, kind, defined=True, active=False)
            for n, kind in ((8, TYPE_1G), (9, "i915-GVTg_V5_4"))
        )
        self.assert_steps(self.beside(ours), ("undefine", gone))
        self.assert_steps(self.beside(theirs))

    def test_it_stays_while_a_mapped_card_is_not_ready(self):
        lost = mdev(8, "0000:c1:00.4", TYPE_1G, defined=True, active=False)
        mapping = {**s.USUAL, TYPE_3G: [VF3, "0000:e1:00.4"]}
        self.assert_steps(self.beside(lost, mapping=mapping))

    def test_a_definition_that_shares_its_uuid_with_anothers_mdev_stays(self):
        document = self.beside(
            mdev(9, self.far, TYPE_1G, defined=True),
            mdev(9, VF4, TYPE_1G, defined=True, active=False),
        )
        self.assert_steps(document)
        self.assertFalse(self.finding(document, "definition-stale").automatic)

    def test_a_healthy_definition_outlasts_its_spare_twin(self):
        twins = [
            s.mdev(1, VF0, TYPE_1G, defined=True),
            s.mdev(1, s.VF4, TYPE_1G, defined=True, active=False),
        ]
        world = World(
            s.host({TYPE_1G: [VF0]}, {s.CLASS_1G: [VF0]}, [s.gpu(s.SEVEN[:1])], mdevs=twins)
        )
        world.apply()
        self.assertEqual({(s.mdev_id(1), VF0): TYPE_1G}, world.definitions)

    def test_excluded_addresses_are_left_alone(self):
        world = World(s.broken())
        world.excluded = (GPU,)
        self.assert_steps(world)
        world.excluded = (VF3, VF4)
        self.assertEqual(set(), {step.vf for step in world.assess().steps} & {VF3, VF4})

    def test_an_excluded_vfs_false_offer_is_reported(self):
        world = World(
            s.pinned(
                mapping={**s.USUAL, TYPE_1G: [VF0, VF1, VF4]},
                providers={**s.PUBLISHED, s.CLASS_1G: [VF0, VF1, VF4]},
            )
        )
        world.excluded = (VF4,)
        found = self.finding(world, "capacity-overstated")
        self.assertEqual(((VF4,), False), (found.vfs, found.automatic))
        self.assert_steps(world)

    def test_another_vendors_parent_is_left_alone(self):
        world = World(s.pinned(providers={**s.PUBLISHED, "VGPU": ["0000:00:02.0"]}))
        host = world.observe()
        other = next(p.vf for p in host.tree.providers if p.classes == ("VGPU",))
        self.assertNotEqual((), assess(host).steps)
        self.assert_steps(assess(replace(host, other_parents=(other,))))
