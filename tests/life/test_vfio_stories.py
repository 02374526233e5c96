"""A card without mdevs offers no empty VF, and no other type than its class promises."""

from tests.life import births
from tests.life.host import Birth
from tests.life.story import AGENT, APPLY, GPU, HALVES, VFS, Story, halves, servers, without_mdevs
from tests.support import scenarios as s


class WithoutMdevs(Story):
    @property
    def offered(self):
        return self.host.provider(GPU).free

    def test_a_damaged_file_leaves_no_empty_vf_on_offer(self):
        self.begin(halves(), *servers(VFS[0]), APPLY, ("damage", "intents.json", "{"))
        self.tell(("reboot", "faithful"), ("boot",), ("nova_restart",), AGENT)
        self.assertEqual(({}, 2), (self.offered, len(self.host.machine.vgpus)))
        self.tell(("settle",))
        self.assertEqual({"CUSTOM_HALF": 1}, self.offered)

    def test_the_types_that_a_layout_gave_outlive_the_intents(self):
        self.begin(halves(), ("run", "layout", "set", GPU, "1g.5gb:3"), ("settle",))
        self.tell(("damage", "intents.json", None), ("reboot", "faithful"), ("boot",))
        self.assertEqual({s.TYPE_1G}, self.types)

    def test_with_no_file_and_no_list_an_empty_card_is_fenced_until_it_is_filled(self):
        self.begin(halves())
        self.host.our_conf.vf_types = {}
        self.tell(("damage", "last-seen.json", None), ("reboot", "faithful"), ("boot",))
        self.assertEqual({}, self.offered)
        for vf in VFS[:2]:
            self.host.machine.create(vf, s.TYPE_3G, vf)
        self.tell(("nova_restart",), APPLY)
        self.assertEqual({"CUSTOM_HALF": 2}, self.offered)

    def test_another_type_is_not_offered_under_the_old_class(self):
        lost = [("damage", "last-seen.json", None)]
        for name in ("CUSTOM_A40_12Q", births.OPAQUE):
            for before in ([], lost):
                self.begin(without_mdevs(name), *before, ("retype", GPU, births.A40_24Q), AGENT)
                self.tell(AGENT, ("reboot", "vfs"), ("boot",), ("nova_restart",), AGENT)
                self.assertEqual({}, self.offered)
                self.tell(("settle",))
                self.assertEqual(({births.A40_24Q}, [2]), (self.types, [*self.offered.values()]))

    def test_a_card_that_cannot_be_fenced_keeps_the_type_of_its_class(self):
        self.begin(without_mdevs(births.OPAQUE, reported=False))
        self.host.our_conf.vf_types = {births.A40_24Q: VFS[:2]}
        self.tell(APPLY, ("reboot", "vfs"), ("boot",))
        self.assertEqual({s.A40_12Q}, self.types)
        self.assertIn("device-spec-stale", self.codes())

    def test_a_claim_keeps_the_type_of_its_class(self):
        self.begin(
            without_mdevs(births.OPAQUE), ("claim", 1, VFS[3]), ("retype", GPU, births.A40_24Q)
        )
        self.tell(("reboot", "none"), ("boot",), ("nova_restart",), ("build", 1))
        self.assertEqual(s.A40_12Q, self.host.servers[1].type)

    def test_a_claim_keeps_the_type_of_a_class_that_no_run_has_seen_on_offer(self):
        self.install(without_mdevs("CUSTOM_A40_12Q"))
        self.tell(("reboot", "vfs"), ("boot",), ("nova_restart",), ("claim", 1, VFS[0]))
        self.tell(("retype", GPU, births.A40_24Q), ("reboot", "none"), ("boot",))
        self.tell(("nova_restart",), ("build", 1))
        self.assertEqual(s.A40_12Q, self.host.servers[1].type)

    def come_back_with_two_slices_of_three(self, *events):
        thirds = ("a100-pcie-40gb", ["1g.5gb@0", "1g.5gb@1", "1g.5gb@2"])
        self.begin(without_mdevs("CUSTOM_MIG_1G_5GB", s.TYPE_1G, 3, thirds), *events)
        self.tell(("reboot", ["2g.10gb@0", "1g.5gb@2", "1g.5gb@3", "3g.20gb@4"]))

    def test_a_boot_makes_a_slice_for_each_vf_that_a_claim_may_have(self):
        self.come_back_with_two_slices_of_three(("claim", 1, VFS[2]))
        self.tell(("boot",), ("nova_restart",), ("build", 1))
        self.assert_all_can_start(1)

    def test_with_too_few_slices_for_a_claims_vfs_a_repair_fills_what_it_can_and_says_so(self):
        for repair in (AGENT, APPLY):
            self.come_back_with_two_slices_of_three(("claim", 1, VFS[2]))
            self.tell(repair, ("nova_restart",), repair)
            self.assertEqual(({}, 2), (self.offered, len(self.host.machine.vgpus)))
            self.assertIn("vf-without-vgpu", self.codes())

    def test_a_domains_vf_comes_before_those_that_a_claim_may_have(self):
        for repair in (AGENT, APPLY):
            self.come_back_with_two_slices_of_three(*servers(VFS[2]), APPLY, ("claim", 2, VFS[1]))
            self.tell(repair)
            self.assertTrue(self.host.can_start(self.host.servers[1]))

    def test_without_placement_to_fence_in_a_boot_keeps_the_type_of_the_class(self):
        self.begin(without_mdevs(births.OPAQUE), ("retype", GPU, births.A40_24Q))
        self.tell(("fail", "placement"), ("reboot", "vfs"), ("boot",))
        self.assertEqual({s.A40_12Q}, self.types)

    def test_a_name_never_changes_a_cards_type(self):
        self.install(without_mdevs("CUSTOM_A40_24Q", reported=False))
        self.tell(APPLY, ("nova_restart",), APPLY, APPLY)
        self.assertEqual([s.A40_12Q] * 4, [v.type.id for v in self.host.machine.vgpus.values()])
        self.assertIn("device-spec-stale", self.codes())

    def test_a_class_may_be_named_after_the_size_of_a_slices_type(self):
        self.begin(without_mdevs("CUSTOM_A100_20C", s.TYPE_3G, 2, ("a100-pcie-40gb", HALVES)))
        self.assertEqual({"CUSTOM_A100_20C": 2}, self.offered)

    def test_a_new_class_may_come_before_its_type(self):
        self.begin(without_mdevs(births.OPAQUE))
        self.host.nova_conf.passed = dict.fromkeys(VFS[:2], "CUSTOM_BIG")
        self.host.promises["CUSTOM_BIG"] = births.A40_24Q
        self.tell(AGENT, ("retype", GPU, births.A40_24Q), ("reboot", "vfs"), ("boot",))
        self.tell(("nova_restart",), AGENT)
        self.assertEqual({"CUSTOM_BIG": 2}, self.offered)

    def test_a_fence_whose_record_is_lost_is_reported(self):
        self.begin(halves())
        self.host.our_conf.vf_types = {}
        self.tell(("reboot", "faithful"), ("fail", "disk"), ("boot",), ("recover",))
        for vf in VFS[:2]:
            self.host.machine.create(vf, s.TYPE_3G, vf)
        self.assertIn("fence-stale", self.codes())

    def test_no_fence_is_lifted_on_a_card_that_cannot_be_read(self):
        self.begin(without_mdevs(births.OPAQUE), *servers(VFS[0]), ("reboot", "none"), AGENT)
        self.tell(("fail", GPU), APPLY)
        self.assertEqual({}, self.offered)

    def test_cyborgs_provider_is_not_fenced_for_a_drain(self):
        birth = halves(reported=False)
        refused = self.begin(
            Birth(34, birth.gpus, birth.nova, birth.ours, GPU), ("run", "drain", GPU)
        )
        self.assertIn("cannot be fenced", refused.err)
