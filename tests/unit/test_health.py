"""Sick cards, and the other preconditions of a build."""

import json
from dataclasses import replace
from pathlib import Path

from nova_mig.host import snapshot
from nova_mig.model.channel import Mark
from nova_mig.model.goals import Goals, LayoutGoals, Overdue
from nova_mig.model.health import LIBRARY_NOT_FOUND, VERSION_MISMATCH, Health, Xids
from nova_mig.model.layout import Declared
from nova_mig.rules.channel import traits
from nova_mig.rules.host import describe
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.join import preconditions
from nova_mig.rules.host.layouts import declarations
from nova_mig.rules.host.plan import overdue
from nova_mig.systems.nvidia import kernel_log
from nova_mig.systems.storage import stored
from tests.support import depth, kinds
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.scenarios import GPU, GPU2
from tests.support.world import World

DATA = Path(__file__).parents[1] / "data"


def with_card(host, **fields):
    return replace(host, gpus=(replace(host.gpus[0], **fields),))


@depth.one_test_for_each(kinds.ALL)
class EveryKind(RuleTest):
    def world(self, kind):
        world = World(kinds.ALL[kind]())
        world.apply()
        self.assert_findings(world)
        self.assertGreater(sum(world.free().values()), 1)
        return world, world.machine.cards[0]

    def check_a_sick_card_goes_off_offer_and_comes_back(self, kind):
        world, card = self.world(kind)
        free, vgpus = world.free(), set(world.machine.vgpus)
        card.fail("reset-needed")
        (found,) = self.assert_findings(world, ("gpu-sick", GPU))
        self.assertEqual((s.server_id(1),), found.servers)
        self.assertIn(f"nvidia-smi -r -i {GPU}", found.fix)
        self.assertEqual([1], [entry.real for entry in world.assess().capacity])
        world.apply()
        self.assertEqual(({}, vgpus), (world.free(), set(world.machine.vgpus)))
        self.assert_findings(world, ("gpu-sick", GPU))
        if card.mdevs:  # Or its server could not migrate.
            held = next(offer for offer in world.offers.values() if offer.consumers)
            self.assertEqual(1, held.total - held.reserved)
        card.fail("none")
        world.apply()
        self.assertEqual(free, world.free())
        self.assert_findings(world)

    def check_a_dead_manager_fences_and_an_unseen_one_does_not(self, kind):
        world, _ = self.world(kind)
        free = world.free()
        for runs, expected in ((None, free), (False, {}), (True, free)):
            world.manager_runs = runs
            world.apply()
            self.assertEqual(expected, world.free(), runs)

    def check_only_a_card_with_vfs_needs_the_iommu(self, kind):
        world, card = self.world(kind)
        card.quirks.append("no-iommu")
        world.apply()
        self.assertEqual(kind == "t4", bool(world.free()))

    def check_a_pending_restart_does_not_hold_the_fence_back(self, kind):
        world, card = self.world(kind)
        world.started_at, world.started_with = (
            world.now - 600,
            replace(world.config, groups=(), pci=replace(world.config.pci, specs=())),
        )
        card.fail("reset-needed")
        self.assertIsNotNone(world.assess().doubt)
        world.apply()
        self.assertEqual({}, world.free())


class Verdicts(RuleTest):
    def codes(self, health, *xids, **fields):
        host = World(kinds.mig()).observe()
        hardware = replace(host.gpus[0].hardware, health=health)
        result = assess(with_card(host, **{"hardware": hardware, "xids": xids, **fields}))
        return [found.code for found in result.findings]

    def test_each_recovery_action(self):
        expected = {0: [], 3: ["gpu-degraded"], 5: [], 99: [], None: []}
        for action in (1, 2, 4, 6, 7, *expected):
            self.assertEqual(expected.get(action, ["gpu-sick"]), self.codes(Health(action)), action)

    def test_xids_count_only_where_the_driver_has_no_verdict(self):
        fencing = [xid for xid in range(200) if "gpu-sick" in self.codes(Health(), xid)]
        self.assertEqual([48, 64, 74, 79, 95, 119, 120, 140], fencing)
        self.assertEqual([], self.codes(Health(0), *fencing))
        self.assertEqual([], self.codes(Health(), 13, 31, 43, 45, 68, 69, 109))

    def test_faulty_memory_that_harms_no_new_server_is_a_warning(self):
        for health, xids in (
            (Health(0, True), ()),
            (Health(0, False, True), ()),
            (Health(), (94,)),
        ):
            self.assertEqual(["gpu-degraded"], self.codes(health, *xids))

    def test_a_lost_card_is_fenced_at_once_and_a_faulty_library_fences_nothing(self):
        document = kinds.mig()
        document["gpus"][0]["fault"] = "lost"
        host = World(document).observe()
        self.assertEqual({GPU}, overdue.lost(assess(host)))
        self.assertIn("reboot the host", self.finding(assess(host), "gpu-sick").fix)
        goals = Goals(overdue=Overdue(frozenset([GPU])))
        self.assertEqual(2, len(assess(host, goals).steps))
        for error in (LIBRARY_NOT_FOUND, VERSION_MISMATCH):
            result = assess(with_card(host, nvml_error=error), goals)
            (found,) = self.assert_findings(result, ("gpu-unreadable", GPU))
            self.assertEqual(((), False), (result.steps, "Xid" in found.fix))

    def test_a_sick_card_is_not_resliced_unasked(self):
        world, goals = World(s.mapped_once(None)), LayoutGoals((Declared("x", (("7g.40gb", 1),)),))
        self.assertTrue(declarations.intend(world.assess(), goals).reslices)
        world.machine.cards[0].fail("reset-needed")
        self.assertEqual((), declarations.intend(world.assess(), goals).reslices)

    def test_what_a_released_snapshot_lacks_is_no_fault(self):
        codes = {each.code for each in preconditions.ALL} | {"guest-unlicensed", "mdev-removing"}
        for path in DATA.glob("snapshot-1*.json"):
            result = assess(snapshot.load(str(path)))
            self.assertEqual(set(), codes & {found.code for found in result.findings})
            self.assertEqual([None], list({card.closed for card in result.view.cards.values()}))

    def test_the_report_has_it_in_a_record_that_older_readers_pass_over(self):
        world = World(kinds.mig())
        well = traits.encode(describe.cards(world.assess())[GPU])
        world.machine.cards[0].fail("reset-needed")
        sick = traits.encode(describe.cards(world.assess())[GPU])
        self.assertEqual({"gpu-sick"}, traits.decode(sick).unmet)
        added = {name.removeprefix(traits.PREFIX) for name in set(sick) - set(well)}
        self.assertEqual({"UNMET_GPU_SICK", "IS_ERRORS", f"REAL_1_AS_{s.CLASS_1G}"}, added)

    def test_post_copy_matters_only_where_a_live_migration_could_work(self):
        document = kinds.mig()
        document["nova_conf"] += "[libvirt]\nlive_migration_permit_post_copy = true\n"
        old = World(document).observe()
        self.assert_findings(assess(old))
        new = assess(replace(old, libvirt_version=10_000_000, qemu_version=9_000_000))
        self.assert_findings(new, ("post-copy-on", "live_migration_permit_post_copy"))
        self.assertEqual(
            ((), False), (new.steps, Mark.MIGRATES_LIVE in describe.cards(new)[GPU].marks)
        )


class KernelLog(RuleTest):
    def read(self, *lines, known=()):
        log = "".join(f"{line}\n" for line in lines).encode()
        return dict(kernel_log.since_set_up(Xids(known), log).by_card)

    def test_each_form_of_the_line(self):
        found = self.read(
            "4,1,1,-;NVRM: Xid (PCI:0000:42:00): 79, pid='<unknown>', name=<unknown>, fell off",
            "4,2,2,-,caller=T9;NVRM: Xid (PCI:0000:42:00 GPU-I:01 GPU-CI:00): 94, contained",
            " SUBSYSTEM=pci",
            "4,3,3,-;NVRM: Xid (0000:81:00): 48, old",
        )
        self.assertEqual({GPU: (79, 94), GPU2: (48,)}, found)

    def test_no_program_can_write_one(self):
        xid = "NVRM: Xid (PCI:0000:42:00): 79, "
        forged = (f"12,1,1,-;{xid}", f"6,2,2,-;{xid[:15]}[9]: segfault;{xid}")
        self.assertEqual({}, self.read(*forged))
        self.assertEqual({GPU: (13,)}, self.read(f"4,3,3,-;{xid[:-4]}13, name={xid}"))

    def test_only_a_reset_of_that_card_ends_one_that_the_log_has_lost(self):
        known = ((GPU, (119,)), (GPU2, (119,)))
        self.assertEqual(dict(known), self.read(known=known))
        for line, left in (
            ("pci 0000:42:00.4: [10de:20f1] type 00 class 0x030200", [GPU2]),
            ("nvidia 0000:42:00.0: MDEV: Registered", [GPU2]),
            ("NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.163.01", []),
        ):
            self.assertEqual(left, list(self.read(f"6,1,1,-;{line}", known=known)))

    def test_version_1_of_the_note(self):
        """The sample stands for what a released version wrote. Never regenerate it."""
        self.assertEqual(Xids(((GPU, (79, 94)),)), stored.XIDS.load(DATA / "xids-1.json"))
        self.assertEqual(1, json.loads((DATA / "xids-1.json").read_text())["version"])
