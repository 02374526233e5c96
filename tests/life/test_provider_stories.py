"""Labels come back, and retired providers stay for their time."""

from unittest import mock

from nova_mig.errors import Unavailable
from nova_mig.systems.openstack.placement import Placement
from tests.life.story import AGENT, APPLY, GPU, UPDATE, VFS, Story, mapped_once, servers


class Labels(Story):
    def labelled(self, **options):
        self.begin(mapped_once(**options), ("label", VFS[1], 1))

    def labels(self, vf=VFS[1]):
        provider = self.host.provider(vf)
        return provider and ("CUSTOM_TIER1" in provider.traits, len(provider.aggregates))

    def test_they_survive_a_drain_and_a_reboot(self):
        self.labelled()
        self.tell(("run", "drain", GPU), UPDATE)
        self.assertIsNone(self.labels())
        self.tell(("reboot", "vfs"), ("boot",), ("nova_restart",), ("run", "undrain", GPU), UPDATE)
        self.assertIn("labels-lost", self.codes())
        self.tell(AGENT)
        self.assertEqual((True, 1), self.labels())
        self.assertNotIn("labels-lost", self.codes())

    def test_their_vf_gets_the_first_slice_that_a_wish_brings_back(self):
        self.labelled(publish=True, accept_layouts=True)
        self.tell(AGENT, ("wish", GPU, ["7g.40gb@0"], 7), AGENT, UPDATE, AGENT)
        self.assertEqual((["7g.40gb"], None), (self.slices, self.labels()))
        self.tell(("wish", GPU, ["1g.5gb@0"], 8), AGENT, UPDATE, AGENT)
        self.assertEqual(((True, 1), None), (self.labels(), self.labels(VFS[0])))

    def test_no_slice_goes_while_they_cannot_be_stored(self):
        self.begin(mapped_once(), *servers(VFS[1]), ("run", "drain", GPU), ("label", VFS[1], 1))
        failed = self.tell(("fail", "disk"), ("delete", 1), APPLY)
        self.assertEqual((1, ["1g.5gb"]), (failed.status, self.slices))
        self.assertIn("CUSTOM_TIER1", failed.err)

    def test_labels_that_cannot_be_put_back_hold_up_nothing_else(self):
        self.labelled()
        self.tell(("run", "drain", GPU), UPDATE, ("run", "undrain", GPU), UPDATE)
        with mock.patch.object(Placement, "set_traits", side_effect=Unavailable("it is forbidden")):
            self.assertEqual(1, self.tell(("run", "drain", GPU)).status)
        self.assertEqual([], self.slices)

    def test_forgetting_lists_them_and_a_refused_run_forgets_none(self):
        self.labelled()
        self.tell(("run", "drain", GPU), UPDATE, ("run", "plan", "--out", "PLAN"))
        self.tell(("run", "undrain", GPU), ("reboot", "faithful"))
        refused = self.tell(("run", "apply", "--plan", "PLAN", "--forget-labels"))
        self.assertIn("Nothing was changed", refused.err)
        done = self.tell(("run", "apply", "--forget-labels"))
        self.assertIn(f"{VFS[1]}: CUSTOM_TIER1", done.err)
        self.assertEqual(
            ["CUSTOM_TIER1"], [it["traits"][0] for it in done.json["forgotten_labels"]]
        )
        self.tell(("nova_restart",), APPLY)
        self.assertEqual((False, 0), self.labels())


class Retired(Story):
    def retired(self):
        return [p.name for p in self.host.placement.providers.values() if "retired" in p.name]

    def retire(self, refresh):
        self.begin(mapped_once(refresh=refresh), ("remap", VFS[0], None), ("nova_restart",), APPLY)

    def test_clean_waits_as_long_as_the_host_would(self):
        self.retire(3600)
        self.tell(
            ("wait", 7000), ("run", "clean", "--yes"), ("run", "clean", "--yes", "--refresh=1")
        )
        self.assertEqual(1, len(self.retired()))
        self.tell(("wait", 700), ("run", "clean", "--yes"))
        self.assertEqual([], self.retired())

    def test_a_longer_wait_is_written_into_the_name(self):
        for refresh in (3600, 0):
            self.retire(300)
            self.host.nova_conf.refresh = refresh
            self.tell(AGENT, ("wait", 7000), ("run", "clean", "--yes"))
            self.assertEqual(1, len(self.retired()))
