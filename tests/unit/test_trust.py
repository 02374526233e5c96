"""Which nova.conf may be acted on (safety rule 7), and how it is read (rule 8)."""

from dataclasses import replace

from nova_mig.rules.host.assessment import assess
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.scenarios import CLASS_1G, TYPE_1G, TYPE_2G, TYPE_3G, VF0, VF1, VF2, VF3, VF4
from tests.support.world import NOW, World, read_config

USUAL = s.conf(s.USUAL)


class Doubts(RuleTest):
    def test_a_file_that_nova_rejects(self):
        for old, new, line in (
            (VF2, VF0, 7),
            (VF2, "0000" + VF2, 7),
            (VF2, f"[{VF2}]", 7),
            (VF2, VF2 + " # the 2g slice", 7),
            (CLASS_1G, CLASS_1G.lower(), 5),
            (f"mdev_class = {CLASS_1G}", "max_instances = 0", 5),
        ):
            document = s.host(USUAL.replace(old, new))
            self.assertTrue(
                self.finding(document, "config-invalid").subject.endswith(f":{line}"), new
            )
            self.assert_steps(document)

    def test_no_type_enabled_needs_force(self):
        world = World(s.pinned(mapping="[devices]\n", servers=[s.server(1, "running", [VF0], [1])]))
        self.assert_findings(world, ("config-empty", "nova.conf"))
        self.assert_steps(world)
        world.apply(force=True)
        self.assertEqual(([VF0], [s.mdev_id(1)]), (list(world.offers), list(world.machine.vgpus)))

    def test_force_overrides_nothing_else(self):
        self.assert_steps(World(s.host({TYPE_1G: [VF0, VF0]})).assess(force=True))
        world = World(s.pinned(mapping="[devices]\n"))
        world.started_at, world.started_with = NOW, read_config(USUAL)
        self.assert_steps(world.assess(force=True))

    def test_a_host_without_gpus_in_nova_is_clean(self):
        self.assert_findings(s.host("", {}))

    def test_an_unknown_release_matters_only_where_releases_differ(self):
        lone = s.host({TYPE_1G: [VF0, VF1]}, nova_release=None)
        self.assertEqual(["release-unknown"], [f.code for f in World(lone).assess().findings])
        self.assert_steps(lone)
        self.assertNotEqual((), World(s.broken(nova_release=None)).assess().steps)

    def test_a_detected_release_beats_a_configured_one(self):
        host = World(
            {**s.sixteen_for_seven(nova_release=25), "nova_conf": s.conf({TYPE_1G: [VF0]})}
        ).observe()
        result = assess(replace(host, nova=replace(host.nova, configured_release=34)))
        self.finding(result, "release-mismatch")
        self.assertNotIn("retire", [step.action.value for step in result.steps])


class Restart(RuleTest):
    def running(self, document, started_with):
        world = World(document)
        world.started_at, world.started_with = NOW, started_with and read_config(started_with)
        return world

    def test_a_changed_mapping_holds_everything_back(self):
        world = self.running(s.broken(), USUAL)
        self.finding(world, "restart-pending")
        self.assert_steps(world)
        self.assertEqual([], [finding for finding in world.assess().findings if finding.automatic])

    def test_an_edit_elsewhere_blocks_nothing(self):
        document = s.broken()
        world = self.running(document, "[DEFAULT]\ndebug = true\n" + document["nova_conf"])
        self.assertEqual(World(document).assess().steps, world.assess().steps)

    def test_an_allocated_providers_fence_is_lifted_all_the_same(self):
        world = self.running(s.broken(), USUAL)
        world.offers[VF0].reserved = 1
        self.assert_steps(world, ("lift", VF0))

    def test_without_a_record_placement_can_confirm_the_mapping(self):
        for document in (s.host(), s.sixteen_for_seven()):
            self.assertIsNone(self.running(document, None).assess().doubt)

    def test_without_a_record_any_difference_is_a_doubt(self):
        for mapping in (
            {**s.USUAL, TYPE_1G: [VF0]},
            {**s.USUAL, TYPE_1G: [VF0, VF1, VF4]},
            {TYPE_1G: [VF0, VF1], TYPE_2G: [VF3], TYPE_3G: [VF2]},
        ):
            world = self.running(s.host(mapping), None)
            self.finding(world, "restart-pending")
            self.assert_steps(world)

    def test_the_class_vgpu_confirms_no_type_among_several_profiles(self):
        self.finding(self.running(s.host({TYPE_2G: []}, {"VGPU": s.ALL}), None), "restart-pending")


class Quirks(RuleTest):
    def ignored(self, text, release=34):
        findings = World(s.host(text, {}, nova_release=release)).assess().findings
        return "\n".join(f"{f.message} {f.fix}" for f in findings if f.code == "config-ignored")

    def test_each_quirk_is_explained(self):
        for old, new, words in (
            (VF1, "0000:42:0A.5", f"Write: device_addresses = {VF0},0000:42:0a.5"),
            (VF1, s.GPU, "the card itself"),
            (VF1, "0000:42:07.7", "no VF of its card"),
            (f"[mdev_{TYPE_2G}]", "[mdev_nvidia_475]", f"Move it to [mdev_{TYPE_2G}]"),
            (f"[mdev_{TYPE_2G}]", f"[ mdev_{TYPE_2G} ]", f"Move it to [mdev_{TYPE_2G}]"),
            (f"[mdev_{TYPE_2G}]", f"[vgpu_{TYPE_2G}]", "does not read mdev_class"),
            (f"device_addresses = {VF2}", f"Device_Addresses = {VF2}", "Write: device_addresses"),
            (f"device_addresses = {VF2}", f"device_address = {VF2}", "Write: device_addresses"),
            (f"device_addresses = {VF2}\n", "", "ignores its class"),
            ("[devices]", "[DEFAULT]", "Move it to [devices]"),
            (f"{TYPE_3G}\n", f"{TYPE_3G} # all\n", "which no card has"),
            (TYPE_3G, "nvidia-999", "has no MIG type nvidia-999"),
            (TYPE_3G, "nvidia-468", "is in MIG mode"),
        ):
            self.assertIn(words, self.ignored(USUAL.replace(old, new)))

    def test_what_depends_on_the_release(self):
        for text, old, new in (
            (s.conf({TYPE_1G: [VF0]}), "only enabled type", ""),
            (s.conf({TYPE_1G: [VF0], TYPE_2G: []}), "drops every mapping", ""),
            (s.conf({TYPE_1G: [], TYPE_2G: []}), "drops every mapping", f"never offers {TYPE_2G}"),
            (s.conf(s.USUAL, {TYPE_1G: 2}), "no option max_instances", ""),
        ):
            self.assertIn(old, self.ignored(text, 28))
            self.assertIn(new, self.ignored(text, 29))
            self.assertEqual(bool(new), bool(self.ignored(text, 29)))

    def test_a_type_that_no_card_has(self):
        self.assertIn("No card supports nvidia-9", self.ignored(s.conf({"nvidia-9": []})))

    def test_spellings_that_work_are_not_flagged(self):
        for text in (
            USUAL.replace("\n", "\r\n"),
            USUAL.replace(",", " ,\n   "),
            USUAL.replace("[devices]", "[DEVICES]").replace(
                f"[mdev_{TYPE_1G}]", "[MDEV_NVIDIA-474]"
            ),
            USUAL.replace("enabled_mdev_types", "enabled_vgpu_types"),
            USUAL + f"[mdev_nvidia-478]\ndevice_addresses = {VF0}\n",
            s.conf(s.USUAL, classes={}).replace("[mdev_", "[vgpu_"),
        ):
            self.assertEqual("", self.ignored(text))
            self.assertEqual(4, len(World(s.host(text, {})).assess().steps))
