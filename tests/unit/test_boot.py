"""What is kept for a boot, and what a boot makes of it."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

from nova_mig.model.goals import BootGoals, Goals
from nova_mig.model.intents import Drain, Reslice
from nova_mig.model.last_seen import LastSeen
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.plan import boot_cards, last_seen
from nova_mig.systems.storage import stored
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.scenarios import GPU, TYPE_1G, TYPE_2G, TYPE_3G, VF0, VF1, VF2, VF3
from tests.support.site import WorldSite
from tests.support.world import NOW, World, read_config

BOOT, WITH_HARDWARE = Goals(boot=BootGoals()), Goals(boot=BootGoals(restore_hardware=True))


def remembered(document):
    world = World(document)
    world.last_seen = last_seen.update(world.assess())
    return world


def offline(world, goals=BOOT):
    with mock.patch.object(world, "placement_up", False):
        return online(world, goals)


def online(world, goals=BOOT):
    return assess(world.observe(), goals)


def run_boot(world, look=offline, goals=BOOT):
    with mock.patch.object(world, "placement_up", look is online):
        outcome = WorldSite(world).run(lambda host: assess(host, goals))
    assert not (outcome.failures or outcome.after.steps), outcome
    return [(step.action.value, step.vf) for step in outcome.taken]


def slices(world):
    return [str(piece.place) for piece in world.observe().gpus[0].hardware.slices]


def placed(world):
    return {uuid: (vgpu.parent, vgpu.type.id) for uuid, vgpu in world.machine.vgpus.items()}


class Record(RuleTest):
    def test_a_wiped_or_unreadable_card_keeps_its_record(self):
        world = remembered(s.pinned())
        self.assertEqual([0, 2, 3, 4], [piece.start for piece in world.last_seen.cards[0].slices])
        world.reboot(slices=False)
        self.assertEqual(world.last_seen, last_seen.update(world.assess()))
        sick = World(s.host(gpus=[s.gpu(fault="hang")]))
        sick.last_seen = world.last_seen
        self.assertEqual(world.last_seen, last_seen.update(sick.assess()))

    def test_a_layout_that_lacks_a_servers_slice_is_not_kept(self):
        before = remembered(s.pinned(servers=[s.server(1, "stopped", [VF3], [4])])).last_seen
        world = World(
            s.host(gpus=[s.gpu(s.MIXED[:3])], servers=[s.server(1, "stopped", [VF3], [4])])
        )
        world.last_seen = before
        after = last_seen.update(world.assess())
        self.assertEqual((before.cards, VF3), (after.cards, after.mdev(s.mdev_id(4)).vf))
        world.domains = []
        self.assertEqual(3, len(last_seen.update(world.assess()).cards[0].slices))

    def test_a_layout_that_a_boot_left_half_made_is_not_kept(self):
        world = World(s.host(gpus=[s.gpu(s.MIXED[:1])]))
        world.last_seen = remembered(s.pinned()).last_seen
        self.assertNotEqual(world.last_seen, last_seen.update(world.assess()))
        world.half_made.add(GPU)
        self.assertEqual(world.last_seen, last_seen.update(world.assess()))

    def test_a_card_without_its_driver_is_not_taken_for_unmapped(self):
        world = World(s.host({TYPE_1G: []}, {}, [s.gpu([], driver="none")]))
        world.last_seen = remembered(s.sixteen_for_seven()).last_seen
        self.assertEqual(world.last_seen, last_seen.update(offline(world)))

    def test_a_card_that_left_the_mapping_is_forgotten(self):
        world = World(s.host("", {}))
        world.last_seen = remembered(s.pinned()).last_seen
        self.assertEqual([], list(boot_cards.wanted(world.assess())))
        self.assertEqual((), last_seen.update(world.assess()).cards)

    def test_version_1(self):
        """The sample stands for what a released version wrote. Never regenerate it."""
        loaded = stored.LAST_SEEN.load(Path(__file__).parents[1] / "data/last-seen-1.json")
        document = s.pinned(servers=[s.server(1, "stopped", [VF3], [4])])
        now = remembered(document).last_seen
        cards = tuple(replace(card, uuid="", name="NVIDIA A100 PCIe 40GB") for card in now.cards)
        self.assertEqual(replace(now, cards=cards), loaded)

    def test_version_1_with_labels_and_cards_without_mdevs(self):
        loaded = stored.LAST_SEEN.load(Path(__file__).parents[1] / "data/last-seen-1-full.json")
        self.assertEqual([("CUSTOM_HALF", TYPE_3G)], [(c.name, c.type) for c in loaded.classes])
        self.assertEqual({TYPE_1G}, {kind for _, kind in loaded.vgpus[0].types})
        self.assertEqual(("CUSTOM_TIER1",), loaded.labels[0].traits)
        self.assertTrue(loaded.cards[0].uuid.startswith("GPU-"))

    def test_what_is_remembered_of_nova_version_1(self):
        loaded = stored.NOVA.load(Path(__file__).parents[1] / "data/nova-1.json")
        self.assertEqual(31, loaded.release)
        self.assertIn("BEGIN CERTIFICATE", loaded.certificates)


class Restore(RuleTest):
    def test_each_mdev_returns_to_its_own_vf_not_to_the_sorted_one(self):
        mdevs = [s.mdev(1, VF3, TYPE_3G), s.mdev(2, VF0, TYPE_1G)]
        for look in (offline, online):
            world = remembered(
                s.host(mdevs=mdevs, servers=[s.server(1, "stopped", [VF0, VF3], [1, 2])])
            )
            before = placed(world)
            world.reboot()
            self.assertEqual([("restore", VF3), ("restore", VF0)], run_boot(world, look)[:2])
            self.assertLessEqual(before.items(), placed(world).items())

    def test_a_server_gets_the_only_slice_before_any_pin(self):
        world = remembered(s.pinned(servers=[s.server(1, "stopped", [VF1], [2])]))
        world.reboot()
        world.machine.cards[0].instances.pop(1)
        self.assertEqual([("restore", VF1), ("pin", VF2), ("pin", VF3)], run_boot(world))

    def test_servers_come_back_even_with_a_nova_conf_that_nova_rejects(self):
        world = remembered(s.pinned(servers=[s.server(1, "stopped", [VF1], [2])]))
        world.reboot()
        world.config = read_config(s.conf({TYPE_1G: [VF0, VF0]}))
        self.assertEqual([("restore", VF1)], run_boot(world))

    def test_a_migrations_vf_is_used_but_not_one_that_another_has_claimed_since(self):
        servers = [s.server(1, "stopped", [], [2]), s.server(7, "building", [VF1])]
        world = remembered(s.pinned(servers=servers))
        world.reboot()
        self.assertEqual(("restore", VF1), next(iter(boot_steps(world))))
        world.offers[VF1].consumers[:] = [s.server_id(8)]
        self.assertNotIn(("restore", VF1), boot_steps(world))

    def test_definitions_start_where_they_can_and_go_where_they_cannot(self):
        mdevs = [s.mdev(n, vf, kind, defined=True, active=False) for n, vf, kind in (
            (1, VF0, TYPE_1G), (2, VF1, TYPE_2G), (3, s.VF4, TYPE_1G), (4, VF2, TYPE_2G),
        )]  # fmt: skip
        world = World(s.host(s.conf(s.USUAL), gpus=[s.gpu(s.MIXED[1:])], mdevs=mdevs))
        self.assertEqual(
            [("pin", VF0), ("undefine", VF1), ("undefine", s.VF4), ("undefine", VF2)],
            run_boot(world),
        )

    def test_no_pin_passes_max_instances(self):
        world = remembered(s.pinned())
        world.reboot()
        world.config = read_config(s.conf(s.USUAL, caps={TYPE_1G: 1}))
        self.assertEqual([("pin", VF0), ("pin", VF2), ("pin", VF3)], run_boot(world))

    def test_beside_a_running_nova_and_without_placement_only_servers_are_served(self):
        world = remembered(s.pinned(servers=[s.server(1, "stopped", [VF1], [2])]))
        world.reboot()
        world.started_at, world.started_with = NOW, world.config
        self.assertEqual([("restore", VF1)], run_boot(world))

    def test_without_placement_a_lost_mdev_is_still_called_an_outage(self):
        world = remembered(s.pinned(servers=[s.server(1, "stopped", [VF1], [2])]))
        world.reboot(slices=False)
        self.assertIn("outage", self.finding(offline(world), "mdev-missing").message)
        self.assertIn(GPU, boot_cards.still_starting(offline(world), slices=True))
        self.assertIsNone(boot_cards.still_starting(offline(world), slices=False))

    def test_only_our_own_half_made_layout_is_completed(self):
        world = World(s.host(gpus=[s.gpu(s.MIXED[:3])]))
        world.last_seen = record = remembered(s.pinned()).last_seen
        run_boot(world, goals=WITH_HARDWARE)
        self.assertEqual(s.MIXED[:3], slices(world))
        world.last_seen, world.half_made = record, {GPU}
        run_boot(world, goals=WITH_HARDWARE)
        self.assertEqual(s.MIXED, slices(world))


class StaleRecord(RuleTest):
    """Safety rule 11."""

    def boot(self, document, record, look=online):
        world = World(document)
        before, world.last_seen = placed(world), record
        world.machine.reset()
        world.reboot()
        run_boot(world, look, WITH_HARDWARE)
        self.assertLessEqual(before.items(), placed(world).items())
        self.assertTrue(all(vgpu.can_start for vgpu in world.machine.vgpus.values()))
        return world

    def record(self, layout):
        return replace(remembered(s.host(s.MAP_ONCE, {}, [s.gpu(layout)])).last_seen, mdevs=())

    def test_servers_get_their_slices_and_the_record_what_is_left(self):
        document = s.mapped_once(mdevs=[s.mdev(1, s.ALL[10], TYPE_3G)])
        for layout, expected in (
            (["7g.40gb@0"], ["3g.20gb"]),
            (s.SEVEN, ["1g.5gb"] * 4 + ["3g.20gb"]),
        ):
            world = self.boot(document, self.record(layout))
            self.assertEqual(expected, sorted(name.partition("@")[0] for name in slices(world)))

    def test_a_card_with_a_server_on_every_slice_comes_back(self):
        vfs = {VF0: TYPE_1G, VF1: TYPE_1G, s.ALL[7]: TYPE_2G, s.ALL[10]: TYPE_3G}
        document = s.mapped_once(
            mdevs=[s.mdev(n, *item) for n, item in enumerate(vfs.items(), 1)],
            servers=[s.server(n, "running", [vf], [n]) for n, vf in enumerate(vfs, 1)],
        )
        for look in (online, offline):
            world = self.boot(document, remembered(document).last_seen, look)
            self.assertEqual((s.MIXED, 4), (slices(world), len(placed(world))))

    def test_with_no_record_at_all_a_definition_tells(self):
        document = s.mapped_once(mdevs=[s.mdev(1, s.ALL[10], TYPE_3G, defined=True)])
        for look in (online, offline):
            self.boot(document, LastSeen(), look)

    def test_mig_is_not_turned_on_under_a_time_sliced_server_or_mapping(self):
        shared = "nvidia-471"
        for servers in ([s.server(1, "stopped", [VF0], [1])], []):
            mdevs = [s.mdev(1, VF0, shared)] if servers else []
            card = s.gpu([], mig=False)
            document = s.host(
                {shared: [VF0]}, {"VGPU": [VF0]}, [card], mdevs=mdevs, servers=servers
            )
            world = self.boot(document, self.record(s.MIXED))
            self.assertEqual((False, 1), (world.machine.cards[0].mig, len(placed(world))))

    def test_nor_where_the_type_has_no_addresses(self):
        world = World(s.host({"nvidia-471": []}, {}, [s.gpu([], mig=False, vfs=False)]))
        world.last_seen = remembered(s.sixteen_for_seven()).last_seen
        self.assertEqual([("enable-vfs", GPU)], run_boot(world, offline, WITH_HARDWARE))

    def test_a_boot_builds_what_a_reslice_or_a_drain_is_heading_for(self):
        layout = remembered(s.pinned()).last_seen.cards[0].slices
        for intent, expected in (
            (Reslice(GPU, layout[1:], layout), s.MIXED[1:]),
            (Drain(GPU, layout), s.MIXED[3:]),
        ):
            world = remembered(s.mapped_once("stopped"))
            world.intents = world.intents.with_(GPU, intent)
            world.reboot(slices=False)
            self.assertNotIn(("destroy", GPU), run_boot(world, online, WITH_HARDWARE))
            self.assertEqual(expected, slices(world))

    def test_a_record_that_was_never_written_matters_once_servers_count_on_it(self):
        host = World(s.pinned(servers=[s.server(1, "running", [VF0], [1])])).observe()
        self.assert_findings(assess(host))
        self.assert_findings(assess(replace(host, slicing=True)), ("record-stale", GPU))

    def test_the_audit_says_so_until_it_is_written(self):
        world = World(s.pinned())
        world.last_seen = self.record(s.SEVEN)
        self.assert_findings(world, ("record-stale", GPU))
        world.apply()
        self.assert_findings(world)


def boot_steps(world):
    return [(step.action.value, step.vf) for step in online(world).steps]
