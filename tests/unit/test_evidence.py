"""A snapshot beside a report, and what a healthy cloud is spared."""

from dataclasses import replace

import testtools

from nova_mig.model.intents import Drain
from nova_mig.rules.fleet.audit import survey
from nova_mig.rules.host import describe
from tests.support import clouds, kinds, pools
from tests.support import scenarios as s
from tests.support.clouds import NOW
from tests.support.scenarios import CLASS_7G, GPU
from tests.support.world import World


def host(at, *, sick=False, document=None):
    world = World(document or kinds.mig())
    world.now = at
    if sick:
        world.machine.cards[0].fail("reset-needed")
    return world.assess()


def node(told, offered=None):
    report = pools.card_provider(
        "a", GPU, describe.cards(told)[GPU], heard_at=told.host.observed_at
    )
    providers = (offered or told).host.tree.providers
    return replace(clouds.node("a", *providers), card_providers=(report,))


def codes(cloud, **snapshots):
    return sorted(found.code for _, found in survey.survey(cloud, snapshots, [], 300).findings)


class Order(testtools.TestCase):
    def judge(self, snapshot, report):
        return codes(clouds.cloud_of(node(report)), a=snapshot)

    def test_a_snapshot_does_not_hide_a_later_fault(self):
        """A report changes without its heartbeat, and an agent may have died since."""
        for snapshot_at, heard_at in ((-600, -60), (-5, -240), (-7200, -3600)):
            found = self.judge(host(NOW + snapshot_at), host(NOW + heard_at, sick=True))
            self.assertEqual(["gpu-sick", "host-errors"], found)

    def test_nor_does_it_keep_one_that_is_over(self):
        self.assertEqual([], self.judge(host(NOW - 600, sick=True), host(NOW - 60)))

    def test_a_later_snapshot_counts_and_so_does_one_that_may_be(self):
        self.assertEqual([], self.judge(host(NOW), host(NOW - 600, sick=True)))
        self.assertEqual(["gpu-sick"], self.judge(host(NOW, sick=True), host(NOW - 60)))

    def test_offers_that_have_grown_since_a_snapshot_are_not_passed_over(self):
        grown = clouds.node("a", *clouds.seven())
        self.assertEqual(["capacity-unconfirmed"], codes(clouds.cloud_of(grown), a=host(NOW - 600)))


class Noise(testtools.TestCase):
    def test_a_mapped_once_cloud_has_none(self):
        told = host(NOW, document=s.mapped_once())
        profile = "CUSTOM_NOVA_MIG_PROFILE_7G_40GB"
        flavors = [clouds.flavor(name, **{f"resources__{name}": 1}) for name in s.CLASSES.values()]
        flavors[4] = clouds.flavor(**{f"resources__{CLASS_7G}": 1, f"trait__{profile}": "required"})
        del flavors[3]
        known = {"classes": frozenset(s.CLASSES.values()), "flavors": tuple(flavors)}
        known["traits"] = frozenset(["CUSTOM_NOVA_MIG_PROFILE_4G_20GB"])
        self.assertEqual([], codes(clouds.cloud_of(node(told), **known)))
        silent = clouds.cloud_of(replace(node(told), card_providers=()), **known)
        self.assertEqual([], codes(silent, a=told))
        self.assertEqual(["class-unused", "flavor-unoffered"], codes(silent))

    def test_a_drained_card_may_lack_its_vfs_unless_a_server_needs_them(self):
        for state, expected in ((None, set()), ("stopped", {"gpu-not-ready", "mdev-missing"})):
            world = World(s.mapped_once(state))
            world.intents = world.intents.with_(GPU, Drain(GPU, ()))
            world.reboot(slices=False)
            world.apply()
            self.assertEqual(expected, {found.code for found in world.assess().errors})
