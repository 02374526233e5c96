"""config generate and config check, on snapshots."""

from nova_mig.host import snapshot
from tests.support import scenarios as s
from tests.support.cli import nova_mig
from tests.support.scenarios import (
    ALL,
    CLASS_1G,
    CLASS_3G,
    GPU2,
    TYPE_1G,
    TYPE_2G,
    TYPE_3G,
    VF0,
    VF1,
    VF2,
    VF3,
    VF4,
)
from tests.support.world import World
from tests.unit.test_files import FileTest


class ConfigTest(FileTest):
    def run_on(self, document, *arguments, status=0):
        path = self.write("host.json", snapshot.dump(World(document).observe()))
        result = nova_mig("config", *arguments, "--snapshot", path)
        self.assertEqual(status, result.status, result)
        return result


class Generate(ConfigTest):
    def groups(self, document, *flags):
        report = self.run_on(document, "generate", "--format=json", *flags).json
        return {t["type"]: (t["class"], t["vfs"]) for t in report["types"]}, report["notes"]

    def test_by_default_one_vf_for_each_slice_and_each_stays_where_it_is(self):
        expected = {kind: (s.CLASSES[kind], vfs) for kind, vfs in s.USUAL.items()}
        self.assertEqual((expected, []), self.groups(s.pinned()))

    def test_map_once_covers_every_plain_layout_and_says_what_it_left_out(self):
        groups, (note,) = self.groups(s.host("", {}), "--map-once")
        self.assertEqual([7, 3, 2, 1, 1], [len(groups[kind][1]) for kind in s.MAP_ONCE])
        self.assertEqual(ALL, sorted(vf for _, vfs in groups.values() for vf in vfs))
        self.assertIn("leaves out", note)

    def test_map_once_is_a_template_for_idle_cards_and_keeps_the_whole_card(self):
        empty, _ = self.groups(s.host("", {}, [s.gpu([])]), "--map-once")
        variants = s.gpu([f"1g.10gb@{start}" for start in (0, 2, 4, 6)])
        for document in (s.pinned(), s.host("", {}, [variants])):
            self.assertEqual(empty, self.groups(document, "--map-once")[0])
        busy = s.host(
            "",
            {},
            [variants],
            servers=[s.server(1, "stopped", [], [1])],
            mdevs=[s.mdev(1, VF0, TYPE_1G, backed=False)],
        )
        self.assertIn(s.TYPE_7G, self.groups(busy, "--map-once")[0])

    def test_a_garbled_option_and_a_cards_own_address(self):
        t4, a10 = ([s.gpu([], card=name)] for name in ("t4", "a10"))
        for text, cards in (
            ("[devices]\nmdev_enabled_types = nvidia-232", t4),
            ("[libvirt]\ntypes_mdev_enabled = nvidia-232", t4),
            (s.conf({"nvidia-596": [s.GPU]}), a10),
        ):
            report = self.run_on(s.host(text, {}, cards), "check", "--format=json", status=3)
            self.assertEqual(
                ["config-ignored"], [found["code"] for found in report.json["findings"]]
            )

    def test_a_vf_in_use_keeps_its_type_and_class(self):
        mdevs, servers = [s.mdev(1, ALL[15], TYPE_2G)], [s.server(1, "stopped", [ALL[15]], [1])]
        document = s.host({TYPE_1G: [VF0]}, {"CUSTOM_OLD": [ALL[15]]}, mdevs=mdevs, servers=servers)
        groups, notes = self.groups(document)
        self.assertEqual(("CUSTOM_OLD", [ALL[15]]), groups[TYPE_2G])
        self.assertIn("keeps the class CUSTOM_OLD", notes[0])

    def test_the_first_rule_wins_and_a_shared_class_is_pointed_out(self):
        cards = [
            s.gpu(["1g.10gb@0"], card="a100-pcie-80gb"),
            s.gpu(["1g.10gb@0"], GPU2, "h100-pcie-80gb"),
        ]
        groups, (note,) = self.groups(s.host("", {}, cards))
        self.assertIn("CUSTOM_MIG_1G_10GB would stand for", note)
        rules = ["*h100*/1g*=CUSTOM_SMALL", "*=CUSTOM_ANY_{profile}"]
        groups, notes = self.groups(s.host("", {}, cards), *(f"--class-rule={r}" for r in rules))
        self.assertEqual(
            ({"CUSTOM_SMALL", "CUSTOM_ANY_1G_10GB"}, []), ({c for c, _ in groups.values()}, notes)
        )
        self.run_on(s.host(), "generate", "--class-rule=*=gold", status=2)

    def test_an_old_nova_gets_a_second_type(self):
        self.assertEqual(1, len(self.groups(s.host("", {}, [s.gpu(s.SEVEN)]))[0]))
        self.assertEqual(2, len(self.groups(s.host("", {}, [s.gpu(s.SEVEN)], nova_release=25))[0]))

    def test_a_card_that_it_does_not_manage_keeps_its_mapping(self):
        far = s.vf(0, GPU2)
        document = s.host(
            {**s.USUAL, "nvidia-558": [far]},
            gpus=[s.gpu(), s.gpu([], GPU2, "a40", mixed_sizes=True)],
        )
        self.assertEqual(("VGPU", [far]), self.groups(document)[0]["nvidia-558"])

    def test_a_time_sliced_card_gets_as_many_vfs_as_its_type_allows(self):
        document = s.host("", {}, [s.gpu([], card="a40"), s.gpu([], GPU2, "t4")])
        self.assertIn("--vgpu-type", self.run_on(document, "generate", status=3).err)
        self.assertIn("T4-4Q", self.run_on(document, "generate", "--vgpu-type=x", status=2).err)
        groups, _ = self.groups(document, "--vgpu-type=a40-12q", "--vgpu-type=232")
        self.assertEqual(
            {s.A40_12Q: ("CUSTOM_VGPU_A40_12Q", ALL[:4]), s.T4_4Q: ("CUSTOM_VGPU_T4_4Q", [GPU2])},
            groups,
        )

    def test_flavors(self):
        plain = self.run_on(s.host(), "generate", "--flavors").out.splitlines()
        self.assertEqual(3, len(plain))
        self.assertIn(f"--property resources:{CLASS_1G}=1 mig-1g-5gb", plain[0])
        self.assertIn(
            "trait1:CUSTOM_NOVA", self.run_on(s.host(), "generate", "--require-verified").out
        )


class Check(ConfigTest):
    def check(self, document, text, *flags, status=0):
        path = self.write("new.conf", text)
        self.run_on(document, "check", path, *flags, status=status)
        return self.run_on(document, "check", path, "--format=json", *flags, status=status)

    def test_which_vfs_and_providers_change(self):
        report = self.check(s.host(), s.conf({TYPE_1G: [VF0, VF1, VF4], s.TYPE_4G: [VF2]})).json
        self.assertEqual([VF2, VF3, VF4], [change["vf"] for change in report["changes"]])
        self.assertEqual(
            {"created": [VF4], "deleted": [VF2], "orphaned": [VF3]}, report["providers"]
        )
        forecast = {row.pop("class"): list(row.values()) for row in report["forecast"]}
        self.assertEqual(([2, 3, 2], [1, 1, 0]), (forecast[CLASS_1G], forecast[CLASS_3G]))

    def test_a_rename_under_a_server_gets_the_safe_order(self):
        document = s.pinned(servers=[s.server(1, "running", [VF0], [1])])
        report = self.check(
            document, s.conf(s.USUAL).replace(CLASS_1G, "CUSTOM_NEW"), status=3
        ).json
        self.assertEqual([s.server_id(1)], report["findings"][0]["servers"])
        self.assertIn(f"take {VF0} out", report["renames"][0][1])
        self.check(document, s.conf({**s.USUAL, TYPE_1G: [VF1]}).replace(CLASS_1G, "CUSTOM_NEW"))

    def test_the_same_file_under_another_release(self):
        document, text = s.host({TYPE_3G: [VF3]}, {CLASS_3G: [VF3]}), s.conf({TYPE_3G: [VF3]})
        self.assertEqual([], self.check(document, text).json["changes"])
        older = self.check(document, text, "--nova-release=25", status=3)
        self.assertEqual(
            (16, {"config-ignored"}), (len(older.json["changes"]), older.codes("error"))
        )

    def test_what_stops_nova(self):
        self.check(s.host(), s.conf({TYPE_1G: [VF0, VF0]}), status=3)
        lost = s.host(servers=[s.server(1, "stopped", [VF0], [1])])
        self.assertEqual({"mdev-missing"}, self.check(lost, s.conf(s.USUAL), status=3).codes())
        self.run_on(s.host(), "check", "/nowhere.conf", status=2)
