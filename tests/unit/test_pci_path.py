"""Without mdevs: servers and their VFs, and the scheduler's way to them."""

import json
from dataclasses import replace

from nova_mig.model.goals import BootGoals, Goals
from nova_mig.model.pci import Alias
from nova_mig.rules.fleet.audit import survey
from tests.support import clouds, kinds
from tests.support import scenarios as s
from tests.support.kinds import THREE
from tests.support.rules import RuleTest
from tests.support.scenarios import CLASS_1G, GPU, TYPE_1G, VF0, VF1, VF2
from tests.support.world import World

IN_PLACEMENT = "[filter_scheduler]\npci_in_placement = true\n"


def with_aliases(*aliases):
    document = kinds.vfio()
    entries = ({"name": f"a{n}", "resource_class": CLASS_1G, **a} for n, a in enumerate(aliases))
    document["nova_conf"] += "".join(f"alias = {json.dumps(e)}\n" for e in entries) + IN_PLACEMENT
    return document


class Servers(RuleTest):
    def test_a_migration_may_hold_the_allocation(self):
        world = World(kinds.vfio())
        world.offers[GPU].consumers[:] = [s.server_id(9)]
        self.assert_findings(world)
        world.offers[GPU].consumers.clear()
        self.assert_findings(world, ("vf-unallocated", VF0))

    def test_a_server_that_is_stopped_or_on_its_way_lacks_no_vf(self):
        world = World(kinds.vfio())
        (domain,) = world.domains
        for running, arriving in ((False, False), (True, True)):
            world.domains = [replace(domain, live_devices=(), running=running, arriving=arriving)]
            self.assertNotIn("server-without-gpu", [f.code for f in world.assess().findings])

    def test_a_line_that_is_taken_from_under_a_server_breaks_nova_before_32(self):
        for release, severity in ((31, "error"), (32, "warning")):
            document = kinds.vfio(offered=[VF1, VF2], nova_release=release)
            self.assertEqual(severity, self.finding(document, "device-spec-removed").severity.value)

    def test_vfs_that_another_tool_has_failed_to_bring_back_are_fenced_until_it_has(self):
        world = World(kinds.vfio_of_others())
        world.reboot(slices=False)
        (found,) = self.assert_findings(world, ("gpu-not-ready", GPU))
        self.assertEqual((s.server_id(1),), found.servers)
        world.apply()
        self.assertEqual({}, world.free())
        world.machine = World(kinds.vfio_of_others()).machine
        world.machine.vgpus[VF0].open = False
        world.apply()
        self.assertEqual({CLASS_1G: 2}, world.free())

    def test_a_boot_leaves_that_card_to_its_tool(self):
        world = World(s.without_mdevs(types={}, card=s.gpu([], vfs=False)))
        self.assert_steps(world, ("fence", GPU))
        world.goals = Goals(boot=BootGoals(None))
        self.assert_steps(world)

    def test_a_line_for_other_devices_says_nothing_of_a_card_without_vfs(self):
        text = '[pci]\ndevice_spec = {"address": "*:*:02.1"}\n'
        self.assert_findings(s.host(text, {}, [s.gpu([], card="a40", vfs=False)]))

    def test_a_slice_that_another_tools_vgpu_has_lost_or_that_is_bare(self):
        world = World(kinds.vfio_of_others())
        card, vgpus = world.machine.cards[0], world.machine.vgpus
        vgpus[VF1].instance.sms = 0
        self.assert_findings(world, ("slice-incomplete", GPU))
        card.instances.remove(vgpus[VF1].instance)
        self.assert_findings(world, ("mdev-surplus", GPU))


class Scheduler(RuleTest):
    def test_one_alias_that_takes_the_vfs_is_enough(self):
        whole, other = {"device_type": "type-PF"}, {"vendor_id": "10de", "product_id": "2236"}
        for wrong, cure in ((whole, "type-VF"), (other, '"product_id": "20f1"')):
            self.assertIn(cure, self.finding(with_aliases(wrong), "alias-mismatch").fix)
        for right in ({}, {"device_type": "type-VF", "vendor_id": "10de", "product_id": "20f1"}):
            self.assert_findings(with_aliases(whole, right))

    def test_the_controllers_alias_is_judged_by_the_size_of_its_providers(self):
        aliases = {"a": Alias("a", CLASS_1G, device_type="type-PF")}
        for total, expected in ((1, False), (3, True)):
            node = replace(clouds.node("a"), pci=(clouds.provider(GPU, capacity=total),))
            cloud = clouds.cloud_of(node, aliases=aliases, flavors=())
            found = {f.code for _, f in survey.survey(cloud, {}, [], 300).findings}
            self.assertEqual(expected, "alias-mismatch" in found)

    def test_vfs_that_placement_is_asked_for_and_does_not_have(self):
        text = "[pci]\n" + s.device_spec(THREE)
        document = s.without_mdevs(dict.fromkeys(THREE, TYPE_1G), mapping=text, providers=[])
        self.assert_findings(document)
        result = World({**document, "nova_conf": text + IN_PLACEMENT}).assess()
        self.finding(result, "pci-unreported")
        self.assertEqual([0], [entry.advertised for entry in result.capacity])

    def test_the_filter_is_missed_only_where_the_filters_are_listed(self):
        document = with_aliases({})
        self.assert_findings(document)
        document["nova_conf"] += "enabled_filters = ComputeFilter"
        self.finding(document, "pci-filter-missing")
        document["nova_conf"] += ", PciPassthroughFilter"
        self.assert_findings(document)


class Causes(RuleTest):
    def test_mig_mode_is_named_however_the_type_is_mapped(self):
        card = s.gpu([])
        for document, code in (
            (s.host({"nvidia-472": [VF0, VF1]}, {}, [card]), "config-ignored"),
            (s.host({"nvidia-472": []}, {}, [card]), "config-ignored"),
            (s.without_mdevs(types={"nvidia-472": [VF0]}, card=card), "vfs-invalid"),
        ):
            self.assertIn(f"nvidia-smi -i {GPU} -mig 0", self.finding(document, code).fix)

    def test_a_card_that_is_passed_whole_is_never_told_to_get_vfs(self):
        card, whole = (
            s.gpu([], card="a40", vfs=False),
            f'[pci]\ndevice_spec = {{"address": "{GPU}"}}',
        )
        self.assert_findings(s.host(s.conf({s.A40_12Q: []}) + whole, {}, [card]))
        found = self.finding(
            s.host(s.conf({s.A40_12Q: [VF0]}) + whole, {}, [card]), "gpu-not-ready"
        )
        self.assertEqual((True, False), ("whole" in found.message, "sriov-manage" in found.fix))

    def test_display_mode(self):
        card = s.gpu([], card="a40", quirks=["display-mode"])
        for document in (
            s.host({s.A40_12Q: [VF0]}, {}, [card]),
            s.without_mdevs(types={s.A40_12Q: [VF0]}, card=card),
        ):
            self.assertIn("displaymodeselector", self.finding(document, "gpu-not-ready").fix)
