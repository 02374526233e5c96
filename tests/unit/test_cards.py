"""Cards that are sick, not ready or out of reach (safety rule 6)."""

from dataclasses import replace

from nova_mig.model.host import Unchecked
from nova_mig.rules.host.assessment import assess
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.scenarios import CLASS_1G, CLASS_2G, GPU, GPU2, TYPE_1G, VF0, VF1, VF2, VF3, VF4
from tests.support.world import World

FAR = s.vf(0, GPU2)


class Cards(RuleTest):
    def test_a_card_that_is_not_ready_is_fenced_and_nothing_is_retired(self):
        for lack in ({"vfs": False}, {"mig": False}, {"driver": "vfio"}, {"driver": "none"}, None):
            document = s.host(
                providers={**s.PUBLISHED, CLASS_2G: [VF2, VF4]},
                gpus=[s.gpu([], **lack)] if lack else [],
                mdevs=[s.mdev(1, VF1, TYPE_1G, defined=True, active=False)],
                servers=[s.server(1, "building", [VF0])],
            )
            found = self.assert_findings(document, ("gpu-not-ready", GPU))
            self.assertIn(s.server_id(1), found[0].message)
            self.assert_steps(document, *(("fence", vf) for vf in (VF1, VF2, VF3, VF4)))

    def test_a_lost_card_under_a_type_without_addresses_is_still_mapped(self):
        document = s.host({TYPE_1G: []}, {"VGPU": [VF0]}, [])
        self.assert_findings(document, ("gpu-not-ready", GPU))
        self.assert_steps(document, ("fence", VF0))

    def test_a_card_that_left_both_the_bus_and_the_mapping_is_retired(self):
        document = s.pinned(providers={**s.PUBLISHED, CLASS_1G: [VF0, VF1, FAR]})
        self.assert_steps(document, ("fence", FAR), ("retire", FAR))

    def test_a_passthrough_card_is_not_caught_by_a_type_without_addresses(self):
        self.assert_findings(
            s.host({TYPE_1G: []}, {}, [s.gpu(s.SEVEN), s.gpu([], GPU2, driver="vfio")])
        )

    def test_a_sick_card_is_untouched_and_hides_no_other(self):
        document = s.host(
            {TYPE_1G: [VF0, FAR]},
            {CLASS_1G: [VF0, VF4, FAR, s.vf(1, GPU2)]},
            [s.gpu(s.SEVEN[:1]), s.gpu(s.SEVEN, GPU2, fault="hang")],
        )
        self.assert_findings(document, ("gpu-unreadable", GPU2), ("provider-orphan", VF4))
        self.assert_steps(document, ("fence", VF4), ("pin", VF0), ("retire", VF4))
        self.assertEqual([GPU2], [entry.subject for entry in World(document).assess().unchecked])

    def test_an_unseen_cards_capacity_is_unknown(self):
        result = World(s.host(gpus=[s.gpu(fault="hang")])).assess()
        self.assertEqual({None}, {entry.real for entry in result.capacity})

    def test_nothing_changes_without_libvirt_or_placement(self):
        host = replace(World(s.broken()).observe(), unchecked=(Unchecked("it", "is down"),))
        for blind in (replace(host, domains=None), replace(host, tree=None)):
            self.assert_steps(assess(blind))
            self.assert_findings(assess(blind))

    def test_a_slice_that_no_vf_is_mapped_for(self):
        document = s.host({**s.USUAL, TYPE_1G: [VF0]}, {**s.PUBLISHED, CLASS_1G: [VF0]})
        self.assertIn(TYPE_1G, self.assert_findings(document, ("slice-unreachable", GPU))[0].fix)

    def test_a_slice_without_a_compute_instance(self):
        world = World(s.host())
        world.machine.cards[0].instances[0].sms = 0
        self.assert_findings(world, ("slice-incomplete", GPU))

    def test_no_pin_is_tried_where_the_driver_has_no_room(self):
        world = World(s.host({TYPE_1G: [VF0]}, {CLASS_1G: [VF0]}, [s.gpu(s.SEVEN[:1])]))
        world.machine.cards[0].available = lambda parent, kind: 0
        self.assert_steps(world, ("fence", VF0))
        self.assertIn("makes no mdev", self.finding(world, "slice-unreachable").message)
