"""Cards under vendor-specific VFIO, and what [pci] device_spec offers."""

import json
import random
from dataclasses import replace

from hypothesis import example, given

from nova_mig.conf.items import class_rule
from nova_mig.host import snapshot
from nova_mig.model.goals import BootGoals, Goals
from nova_mig.model.host import Unchecked
from nova_mig.model.step import Action
from nova_mig.output import generated
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.config import generate
from nova_mig.rules.host.config.pci_lines import Choices
from nova_mig.rules.host.layouts import requests
from nova_mig.rules.host.plan import last_seen, overdue
from tests.support import hosts
from tests.support import scenarios as s
from tests.support.cli import nova_mig
from tests.support.rules import RuleTest
from tests.support.scenarios import (
    A40_4Q,
    A40_12Q,
    CLASS_1G,
    CLASS_2G,
    GPU,
    TYPE_1G,
    TYPE_2G,
    VF0,
    VF1,
    VF2,
    VF3,
    VF4,
)
from tests.support.scenarios import without_mdevs as host
from tests.support.world import NOW, World, read_config
from tests.unit.test_config import ConfigTest
from tests.unit.test_properties import seeded, seeds

FULL = dict.fromkeys([VF0, VF1, VF2], TYPE_1G)
MIXED = s.gpu(["2g.10gb@0", *s.SEVEN[2:5]])
REPORTED = "[pci]\nreport_in_placement = true\n"


def types(world):
    return {vgpu.parent: vgpu.type.id for vgpu in world.machine.vgpus.values()}


def blind(world):
    return assess(replace(world.observe(), tree=None, unchecked=(Unchecked("Placement", "down"),)))


class Types(RuleTest):
    def test_empty_vfs_get_their_types_at_once(self):
        world = World(host())
        self.assertTrue(self.assert_findings(world, ("vf-without-vgpu", GPU))[0].automatic)
        steps = self.assert_steps(
            world, ("fence", GPU), ("pin", VF0), ("pin", VF1), ("pin", VF2), ("lift", GPU)
        )
        self.assertFalse(any(step.waits_for_builds for step in steps))
        world.apply()
        result = world.assess()
        self.assertEqual((FULL, ()), (types(world), result.findings))
        self.assertEqual([(3, 3, 0)], [(c.advertised, c.real, c.used) for c in result.capacity])

    def test_a_wrong_type_changes_behind_a_fence(self):
        world = World(host({**FULL, VF2: TYPE_2G}, card=MIXED))
        self.finding(world, "vgpu-stale")
        self.assert_steps(world, ("fence", GPU), ("remove", VF2), ("pin", VF2), ("lift", GPU))

    def test_a_vf_that_a_domain_names_keeps_its_type(self):
        for state in ("running", "stopped"):
            world = World(
                host({**FULL, VF2: TYPE_2G}, card=MIXED, servers=[s.guest(1, state, VF2)])
            )
            self.finding(world, "vgpu-conflict")
            self.assert_steps(world)

    def test_nor_does_one_change_that_nova_may_have_claimed(self):
        for holds, more in (([GPU], {}), ([], {"providers": []})):
            building = [s.server(1, "building", holds)]
            world = World(host({VF0: TYPE_1G, VF2: TYPE_2G}, card=MIXED, servers=building, **more))
            self.assertIn(s.server_id(1), self.finding(world, "vgpu-stale").fix)
            self.assert_steps(world, *[("fence", GPU)] * bool(holds), ("pin", VF1))

    def test_nor_any_while_a_guest_runs_that_libvirt_does_not_know(self):
        world = World(host({**FULL, VF2: TYPE_2G}, card=MIXED))
        world.machine.vgpus[VF0].open = True
        self.assert_steps(world, ("fence", GPU))

    def test_another_keepers_vgpu_stays_while_it_is_on_offer(self):
        world = World(host({**FULL, VF3: TYPE_2G}, offered=[VF0, VF1, VF2, VF3], card=MIXED))
        self.assert_findings(world, ("vf-types-mixed", GPU))
        self.assert_steps(world, ("fence", GPU))
        self.assertEqual([3], [entry.real for entry in world.assess().capacity])
        self.assert_steps(host({**FULL, VF3: TYPE_2G}, card=MIXED), ("remove", VF3))

    def test_a_card_that_a_script_keeps_is_audited_and_left_alone(self):
        world = World(host({VF0: TYPE_1G, VF1: TYPE_1G}, {}))
        self.assertFalse(self.assert_findings(world, ("vf-without-vgpu", GPU))[0].automatic)
        self.assertEqual([2], [entry.real for entry in world.assess().capacity])
        self.assert_steps(world)

    def test_a_time_sliced_card_changes_size_as_a_whole(self):
        world = World(host({VF0: A40_4Q}, {A40_12Q: s.ALL[:6]}, s.ALL[2:], s.gpu([], card="a40")))
        world.apply()
        self.assertEqual(dict.fromkeys(s.ALL[2:6], A40_12Q), types(world))
        self.assertEqual(tuple(s.ALL[6:]), self.finding(world, "vf-without-vgpu").vfs)

    def test_after_a_reboot_a_server_gets_its_own_type_without_placement(self):
        world = World(
            host({**FULL, VF2: TYPE_2G}, card=MIXED, servers=[s.guest(1, "running", VF2)])
        )
        world.last_seen = last_seen.update(world.assess())
        world.reboot()
        self.assertTrue(self.finding(world, "vgpu-missing").automatic)
        while steps := assess(blind(world).host, Goals(boot=BootGoals())).steps:
            list(map(world.take, steps))
        self.assertEqual({**FULL, VF2: TYPE_2G}, types(world))

    def test_a_changed_device_spec_allows_only_filling(self):
        world = World(host({VF0: TYPE_1G, VF3: TYPE_2G}, card=MIXED))
        world.started_at = NOW
        world.started_with = read_config(REPORTED + s.device_spec([VF0, VF1, VF2, VF3]))
        self.finding(world, "restart-pending")
        self.assertNotIn(Action.REMOVE, [step.action for step in world.assess().steps])

    def test_a_count_in_placement_confirms_no_address(self):
        world = World(host(FULL, {TYPE_1G: [VF0, VF1, VF3]}, [VF0, VF1, VF3]))
        world.started_at = NOW
        self.finding(world, "restart-pending")
        self.assertNotIn(Action.REMOVE, [step.action for step in world.assess().steps])

    def test_a_fault_stays_until_nova_has_read_its_correction(self):
        whole = f'{s.conf(s.USUAL)}[pci]\ndevice_spec = {{"address": "{GPU}"}}'
        managed = REPORTED + s.device_spec([VF0, VF1, VF2], managed="yes")
        for document, before in ((s.pinned(), whole), (host(FULL), managed)):
            world = World(document)
            world.started_at, world.started_with = NOW, world.config
            self.assert_findings(world)
            world.started_with = read_config(before)
            self.finding(world, "restart-pending")

    def test_a_claim_counts_though_the_files_offer_nothing(self):
        building = [s.server(1, "building", [GPU])]
        document = host({**FULL, VF2: TYPE_2G}, card=MIXED, mapping="", servers=building)
        self.assert_steps(document, ("fence", GPU))

    def test_a_card_that_cannot_serve_is_fenced(self):
        self.assert_steps(host(card=s.gpu([], vfs=False)), ("fence", GPU))
        self.assert_steps(host(card=s.gpu([])), ("fence", GPU))
        sick = World(host(FULL, card=s.gpu(s.SEVEN, fault="hang"), servers=[])).assess()
        self.assertEqual([GPU], [step.subject for step in overdue.fences(sick, [GPU])])

    def test_mistakes_in_vfs(self):
        for document in (
            host(FULL, {"nvidia-9": [VF4], TYPE_1G: [VF0, VF1, VF2]}),
            host(FULL, {TYPE_1G: [VF0, VF1, VF2, "0000:42:07.7"]}),
            s.pinned(nova_mig_conf=s.vf_types({TYPE_1G: [VF4]})),
        ):
            self.assert_findings(document, ("vfs-invalid", GPU))
            self.assert_steps(document)

    @seeded
    @given(seeds)
    @example(2855)
    def test_no_plan_takes_from_a_server_and_each_ends(self, seed):
        world = hosts.without_mdevs(random.Random(seed))
        named = {vf for domain in world.domains for vf in domain.devices}
        building = len(world.claims) > len(world.domains)
        offered = [vf.address for vf in world.assess().view.vfs.values() if vf.passthrough]
        had, wanted = types(world), world.vf_types
        kept = {
            vf: world.machine.vgpus[vf] for vf in had if vf in named or (building and vf in offered)
        }
        world.apply()
        self.assertEqual(kept, {vf: world.machine.vgpus.get(vf) for vf in kept})
        for vf, kind in types(world).items():
            self.assertTrue(vf in kept or kind == wanted.get(vf, kind), vf)
        result = world.assess()
        self.assertEqual([], [finding for finding in result.errors if finding.automatic])
        real = sum(entry.real for entry in result.capacity)
        kind = result.view.card_type(result.view.cards[GPU])
        is_false = kind == TYPE_2G and bool(wanted)  # Its class is that of 1g slices.
        self.assertEqual(sum(types(world).get(vf) == kind for vf in offered) * (not is_false), real)
        if world.free() and wanted:
            self.assertEqual(set(), {types(world).get(vf) for vf in set(offered) - named} - {kind})


class DeviceSpec(RuleTest):
    def test_each_fault(self):
        good = s.device_spec([VF0, VF1])
        for text, code in (
            (good + s.device_spec([VF2], managed="yes"), "vf-managed"),
            (good + s.device_spec([VF2], managed=None), "vf-managed"),
            (good + s.device_spec([VF2], "CUSTOM_OTHER"), "pci-classes-mixed"),
            (good + s.device_spec([VF2], traits="gold"), "pci-classes-mixed"),
            (good, "vf-unoffered"),
        ):
            self.assert_findings(host(FULL, mapping=REPORTED + text), (code, GPU))
        self.assert_findings(host(FULL, nova_release=30), ("vf-managed", GPU))

    def test_a_new_class_under_a_server(self):
        text = REPORTED + s.device_spec([VF0, VF1, VF2], "CUSTOM_OTHER")
        document = host(FULL, mapping=text, servers=[s.guest(1, "running", VF0)])
        self.assert_findings(document, ("class-conflict", GPU))

    def test_without_placement_novas_own_count_is_the_offer(self):
        pattern = {"bus": "42", "slot": "00", "function": "[4-7]"}
        text = "[pci]\n" + s.device_spec([pattern], None)
        (entry,) = World(host(FULL, mapping=text, providers=[])).assess().capacity
        self.assertEqual(
            ("CUSTOM_PCI_10DE_20F1", 4, 3), (entry.resource_class, entry.advertised, entry.real)
        )

    def test_double_booking(self):
        for spec, words in (
            (f'"address": "{VF0}"', "Two servers can be given one VF"),
            (f'"address": "{GPU}"', "the whole of"),
            ('"vendor_id": "10DE", "product_id": "20f1"', "the whole of"),
            ('"vendor_id": "10de", "product_id": "1eb8"', None),
            (f'"address": "{VF4}"', None),
        ):
            document = s.pinned(mapping=f"{s.conf(s.USUAL)}[pci]\ndevice_spec = {{{spec}}}\n")
            found = self.assert_findings(document, *[("double-booked", GPU)] * bool(words))
            self.assertIn(words or "", found[0].message if found else "")
        self.finding(host(FULL, offered=[GPU]), "double-booked")

    def test_a_card_that_a_server_has_whole_is_left_alone(self):
        result = World(s.host(servers=[{**s.server(1, "stopped"), "devices": [GPU]}])).assess()
        self.assertEqual(((), [GPU]), (result.steps, [u.subject for u in result.unchecked]))

    def test_what_placement_does_not_allow(self):
        ids = {"vendor_id": "10de", "product_id": "20f1", "device_type": "type-VF"}
        alias, good = (
            f"alias = {json.dumps({'name': 'a', **ids})}\n",
            REPORTED + s.device_spec([VF0, VF1, VF2]),
        )
        scheduler = "[filter_scheduler]\npci_in_placement = true\n"
        for more in ('device_spec = {"devname": "e"}', alias * 2 + scheduler):
            self.finding(host(FULL, mapping=good + more), "pci-invalid")
        for tag in ({"one_time_use": "no"}, {"address": GPU}):
            text = REPORTED + s.device_spec([VF0], **tag)
            self.assertIn(
                "from starting", self.finding(host(FULL, mapping=text), "pci-invalid").message
            )
        tagged = World(
            host(FULL, mapping=REPORTED + s.device_spec([VF0], live_migratable="no"))
        ).observe()
        self.finding(assess(replace(tagged, libvirt_version=9_000_000)), "pci-invalid")
        off = World(host(FULL, mapping="[pci]\n" + s.device_spec([VF0]))).observe()
        self.finding(assess(replace(off, tree=replace(off.tree, has_pci=True))), "pci-invalid")
        for more in (alias * 2, alias + scheduler):
            self.assert_findings(host(FULL, mapping=good + more))

    def test_a_vf_that_is_passed_through_gets_no_pin(self):
        server = {**s.server(1, "stopped"), "devices": [VF0]}
        self.assertNotIn(VF0, [step.vf for step in World(s.host(servers=[server])).assess().steps])


class Upgraded(ConfigTest, RuleTest):
    def upgraded(self, **more):
        mdevs = [s.mdev(1, VF1, TYPE_1G, defined=True, active=False)]
        usual = {
            "mapping": {TYPE_1G: [VF0, VF1, VF2]},
            "providers": {CLASS_1G: [VF0, VF1, VF2]},
            "mdevs": mdevs,
        }
        return host(types={}, **{**usual, **more})

    def test_it_is_explained_and_its_providers_are_fenced(self):
        world = World(self.upgraded())
        self.assertIn("--nova-mig-conf", self.finding(world, "mdevs-gone").fix)
        self.assert_steps(world, ("fence", VF0), ("fence", VF1), ("fence", VF2), ("undefine", VF1))

    def test_a_server_with_an_mdev_is_told_the_truth(self):
        document = self.upgraded(servers=[s.server(2, "stopped", [VF0], [2])])
        self.assertIn("former kernel", self.finding(document, "mdev-missing").fix)
        self.assertNotIn(VF0, [step.vf for step in World(document).assess().steps])

    def test_the_way_over_ends_clean(self):
        made = self.run_on(self.upgraded(), "generate", "--format=json").json
        self.assertIn("pci_passthrough:alias=pci-mig-1g-5gb:1", made["flavors"][0])
        world = World(self.upgraded(mapping=made["nova_conf"], nova_mig_conf=made["nova_mig_conf"]))
        world.apply()
        self.assertEqual((FULL, {}), (types(world), world.offers))
        self.assert_findings(world)

    def test_a_stranded_server_does_not_hold_up_the_move(self):
        providers = [
            {"class": CLASS_1G, "card": GPU, "total": 3},
            {"class": CLASS_1G, "vfs": [VF3]},
        ]
        document = host(FULL, providers=providers, servers=[s.server(2, "stopped", [VF3], [2])])
        self.assertIsNone(World(document).assess().doubt)

    def test_no_line_is_dropped_in_silence(self):
        text = (
            REPORTED
            + s.device_spec([VF0, VF1, VF2], traits="gold")
            + 'device_spec = {"devname": "e"}'
        )
        made = self.run_on(host(FULL, mapping=text), "generate")
        self.assertEqual((3, True), (made.out.count('"CUSTOM_GOLD"'), "devname" in made.err))
        off = self.run_on(host(card=s.gpu([], vfs=False)), "generate")
        self.assertEqual(3, off.out.count("device_spec ="))

    def test_one_type_is_offered_on_each_card(self):
        result = self.run_on(host(types={}, card=MIXED), "generate")
        self.assertEqual(3, result.out.count("device_spec ="))
        self.assertIn("leaves out 2g.10gb", result.err)


class Generated(ConfigTest):
    def lines(self, document, *rules, versions=(None, None), **choices):
        seen = replace(
            World(document).observe(), libvirt_version=versions[0], qemu_version=versions[1]
        )
        made = generate.generate(
            assess(seen).view, Choices(list(map(class_rule, rules)), **choices)
        )
        return generated.nova_conf(made), " ".join(made.notes)

    def test_a_new_class_is_never_one_of_mdevs_and_a_present_one_stays(self):
        new = host(mapping="", providers=[])
        for document, rules, flag, name in (
            (new, [], None, "CUSTOM_PCI_MIG_1G_5GB"),
            (new, ["*=CUSTOM_A_{profile}"], None, "CUSTOM_PCI_A_1G_5GB"),
            (new, [], "*=CUSTOM_MINE", "CUSTOM_MINE"),
            (new, [], "*=CUSTOM_MIG_{profile}", "CUSTOM_PCI_MIG_1G_5GB"),
            (
                host(FULL, mapping=REPORTED + s.device_spec([VF0], "small")),
                [],
                None,
                "CUSTOM_SMALL",
            ),
        ):
            text, _ = self.lines(document, *rules, flag_rules=[class_rule(flag)] if flag else [])
            self.assertEqual({name}, {spec.resource_class for spec in read_config(text).pci.specs})

    def test_live_migratable_where_all_three_allow_it(self):
        for release, versions, why in (
            (31, (10_000_000, 8_002_002), None),
            (30, (10_000_000, 8_002_002), "Nova 31"),
            (31, (9_000_000, 8_002_002), "libvirt 10.0.0"),
            (31, (10_000_000, 8_002_000), "QEMU 8.2.2"),
        ):
            text, _ = self.lines(host(FULL, nova_release=release), versions=versions)
            config = read_config(text).pci
            tags = {each.live_migratable for each in (*config.specs, *config.aliases)}
            self.assertEqual({None if why else True}, tags)
            self.assertIn(why or "post-copy", text.replace("\n# ", " "))
            self.assertIn("PciPassthroughFilter", text)

    def test_an_alias_keeps_its_name_and_its_policy(self):
        fields = {"name": "small", "resource_class": CLASS_1G, "numa_policy": "required"}
        alias = f"alias = {json.dumps(fields)}"
        before = REPORTED + s.device_spec([VF0, VF1, VF2]) + alias
        text, _ = self.lines(host(FULL, mapping=before))
        (old,), (new,) = (read_config(each).pci.aliases for each in (before, text))
        self.assertEqual(replace(old, device_type="type-VF"), new)

    def test_no_flavor_requires_a_trait_that_nova_wipes(self):
        made = self.run_on(host(FULL), "generate", "--require-verified")
        self.assertEqual((False, True), ("trait" in made.out, "cannot work" in made.err))

    def test_check_refuses_the_former_class_for_a_new_type(self):
        world = World(host(FULL))
        result = world.assess()
        asked = requests.to_layout(result, result.view.cards[GPU], {9: 2})
        world.intents = world.intents.with_(GPU, asked)
        world.apply()
        path = self.write("host.json", snapshot.dump(world.observe()))
        for name, status in ((CLASS_1G, 3), ("CUSTOM_PCI_NEW", 0)):
            conf = self.write("nova.conf", REPORTED + s.device_spec([VF0, VF1], name))
            seen = nova_mig("config", "check", conf, "--snapshot", path, "--format=json")
            self.assertEqual(
                (status, {"device-spec-stale"} if status else set()), (seen.status, seen.codes())
            )

    def test_the_preview_of_a_move(self):
        cards = [s.gpu(), s.gpu([], s.GPU2, "t4")]
        mapping, servers = {**s.USUAL, s.T4_4Q: [s.GPU2]}, [s.server(1, "stopped", [VF3], [4])]
        document = s.pinned(mapping=mapping, gpus=cards, servers=servers)
        report = self.run_on(document, "move", "--format=json", status=3).json
        (card,) = report["gpus"]
        self.assertEqual(([s.server_id(1)], [s.GPU2]), (card["servers"], report["staying"]))
        self.assertEqual({"2g.10gb", "3g.20gb"}, {lost["profile"] for lost in card["lost_slices"]})
        self.assertEqual({CLASS_1G: 2, CLASS_2G: 1, s.CLASS_3G: 1}, card["before"])
        self.assertEqual({"CUSTOM_PCI_MIG_1G_5GB": 2}, card["after"])
        self.assertIn(
            f"layout set {GPU} 1g.5gb:7 --drain", self.run_on(document, "move", status=3).out
        )
        self.run_on(s.pinned(), "move")
        self.assertIn("Upgrade Nova", self.run_on(s.pinned(nova_release=29), "move", status=3).out)


class OtherManagers(RuleTest):
    def test_they_are_named(self):
        for unit, slicing, warns in (
            ("nvidia-mdev@1.service", False, True),
            ("nvidia-mig-manager.service", True, True),
            ("nvidia-mig-manager.service", False, False),
        ):
            result = assess(replace(World(s.pinned()).observe(), managers=(unit,), slicing=slicing))
            self.finding(result, "other-manager")
            self.assert_findings(result, *[("other-manager", unit)] * warns)
