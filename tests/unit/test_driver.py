"""Rules that follow from what NVIDIA's driver really does."""

import contextlib
import random
from collections import Counter
from dataclasses import replace
from unittest import mock

import pynvml as nv

from nova_mig.lab.gpu import NoRoom
from nova_mig.model.address import PciAddress
from nova_mig.model.intents import Drain
from nova_mig.model.labels import VERIFIED
from nova_mig.model.last_seen import LastSeen, SeenCard
from nova_mig.model.layout import SlicePosition
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.layouts import requests
from nova_mig.rules.host.plan import boot_cards
from nova_mig.systems.nvidia import nvml
from tests.support import depth
from tests.support import scenarios as s
from tests.support.rules import RuleTest, label_steps
from tests.support.scenarios import CLASS_1G, CLASS_3G, GPU, TYPE_1G, TYPE_3G, VF0, VF1, VF3
from tests.support.world import World

DOUBLE = "nvidia-1063"


def reslice_by_hand(rng, card):
    """As with nvidia-smi, which lets idle mdevs stay. The new slices get the old ones' IDs."""
    for instance in [piece for piece in card.instances if rng.random() < 0.6]:
        card.destroy_compute(instance)
        card.destroy_instance(instance)
    plain = [p for p in card.product.profiles if p.id in (19, 14, 9, 5)]
    for profile in rng.choices(plain, k=12):
        with contextlib.suppress(NoRoom):
            card.add_instance(profile, rng.choice(profile.starts)).fill()


def have_swapped(card):
    """Whether mdevs hold each other's slices. The driver then shows what a healthy card would."""
    profiles = {piece.id: piece.profile.id for piece in card.instances}
    strays = [vgpu for vgpu in card.vgpus if vgpu.instance is None]
    held = Counter(profiles.get(vgpu.instance_id) for vgpu in strays)
    return bool(strays) and held == Counter(vgpu.type.profile_id for vgpu in strays)


class SliceIds(RuleTest):
    def test_the_lab_shows_a_later_slice_with_that_id_as_taken(self):
        world = World(s.host(gpus=[s.gpu(["1g.5gb@0"])], mdevs=[s.mdev(1, VF0, TYPE_1G)]))
        (card,) = world.machine.cards
        card.destroy_compute(card.instances[0])
        card.destroy_instance(card.instances[0])
        card.add_instance(card.product.profiles[4], 4).fill()
        self.assertRaises(OSError, world.machine.create, VF3, TYPE_3G, s.mdev_id(2))
        world.machine.remove(card.vgpus[0])
        self.assertTrue(world.machine.create(VF3, TYPE_3G, s.mdev_id(2)).can_start)

    def test_after_any_reslice_by_hand_every_slice_gets_a_pin_that_works(self):
        for seed in range(depth.size(quick=30, usual=150, slow=2500)):
            rng, world = random.Random(seed), World(s.host(s.MAP_ONCE, {}, [s.gpu([])]))
            (card,) = world.machine.cards
            for _ in range(3):
                reslice_by_hand(rng, card)
                world.apply()
                world.nova_update()
                if not have_swapped(card):
                    self.assertCountEqual(card.instances, [v.instance for v in card.vgpus], seed)

    def test_it_is_tried_once_where_something_else_holds_the_slice(self):
        servers = [s.server(1, "stopped", [VF1], [2])]
        mdevs = [s.mdev(1, VF0, TYPE_1G), s.mdev(2, VF1, TYPE_1G, holds=4)]
        card = s.gpu([*s.SEVEN[:3], "3g.20gb@4"])
        world = World(
            s.host(
                {TYPE_1G: [VF0, VF1], TYPE_3G: [VF3]},
                {CLASS_1G: [VF0, VF1], CLASS_3G: [VF3]},
                [card],
                mdevs=mdevs,
                servers=servers,
            )
        )
        self.assertEqual(1, world.apply())
        self.assertIn(s.mdev_id(2), world.machine.vgpus)

    def test_without_mdevs_the_driver_names_the_slice(self):
        world = World(s.without_mdevs({VF0: TYPE_1G}, {TYPE_1G: [VF0]}, [VF0], s.gpu(s.MIXED)))
        world.machine.vgpus[VF0].instance_id = world.machine.cards[0].instances[3].id
        world.apply()
        self.assertTrue(world.machine.vgpus[VF0].can_start)


class Multiprocessors(RuleTest):
    def world(self, state):
        card = s.gpu(["1g.24gb@0", "1g.24gb@2"], card="h100-nvl", undersized=[0, 2])
        mdevs = [s.mdev(1, VF0, DOUBLE, holds=0), s.mdev(2, VF1, DOUBLE)]
        servers = [s.server(1, state, [VF0], [1])] if state else []
        return World(
            s.host({DOUBLE: [VF0, VF1]}, {"VGPU": [VF0, VF1]}, [card], mdevs=mdevs, servers=servers)
        )

    def test_no_slice_changes_that_a_server_has_or_may_have(self):
        for state, sms in ((None, [26, 26]), ("running", [16, 26]), ("stopped", [16, 16])):
            world = self.world(state)
            world.apply()
            self.assertEqual(sms, [piece.sms for piece in world.machine.cards[0].instances], state)

    def test_a_flavor_that_requires_the_verified_trait_still_boots(self):
        steps = label_steps(self.world("stopped").observe())
        self.assertEqual([VF0, VF1], [step.vf for step in steps if VERIFIED in step.added.traits])


class Others(RuleTest):
    def test_an_unlisted_mdev_is_announced_unless_it_goes(self):
        host = World(s.broken()).observe()
        result = assess(replace(host, unlisted=(s.mdev_id(1), s.mdev_id(2))))
        self.assertEqual(
            [VF0], [step.vf for step in result.steps if step.action.value == "announce"]
        )

    def test_libvirt_10_takes_nvidias_driver(self):
        host = World(s.without_mdevs(card=s.gpu(s.SEVEN[:3], vf_driver="nvidia"))).observe()
        for version, expected in ((9_010_000, True), (10_000_000, False), (None, False)):
            codes = [found.code for found in assess(replace(host, libvirt_version=version)).errors]
            self.assertEqual(expected, "libvirt-too-old" in codes, version)

    def test_a_t4_whose_driver_is_late_is_waited_for_and_gets_no_sriov_manage(self):
        host = World(s.host({s.T4_4Q: [GPU]}, {"VGPU": [GPU]}, [s.gpu([], card="t4")])).observe()
        seen = SeenCard(PciAddress(GPU), "Tesla T4", (), mig=False, needs_vfs=False)
        early = replace(host.gpus[0], vfs=(), sriov_vfs=0)
        result = assess(replace(host, gpus=(early,), last_seen=LastSeen((seen,))))
        self.assertEqual(f"the driver of {GPU}", boot_cards.still_starting(result, slices=False))
        self.assertNotIn("sriov-manage", self.finding(result, "gpu-not-ready").fix)

    def test_a_card_that_was_left_unopened_is_not_ready_and_not_unreadable(self):
        host = World(s.host(gpus=[s.gpu([], vfs=False)])).observe()
        result = assess(replace(host, gpus=(replace(host.gpus[0], hardware=None),)))
        self.assertEqual(
            ((), ["gpu-not-ready"]), (result.unchecked, [f.code for f in result.errors])
        )

    def test_a_drain_from_under_r470_comes_back_under_the_later_name(self):
        result = World(s.host("", {}, [s.gpu([], card="a100-pcie-80gb")])).assess()
        drain = Drain(PciAddress(GPU), (SlicePosition(0, "7g.79gb", 0, 8),))
        asked = requests.to_undrain(result, result.view.cards[GPU], drain)
        self.assertEqual(["7g.80gb@0"], list(map(str, asked.goal)))


class Attaching(RuleTest):
    def test_a_driver_that_finds_only_attached_cards_is_asked_again(self):
        calls = mock.Mock()
        calls.find.side_effect = [nv.NVMLError(nv.NVML_ERROR_NOT_FOUND), "handle"]
        names = {"nvmlInit": calls.all, "nvmlInitWithFlags": calls.none, "nvmlShutdown": calls.end}
        with (
            mock.patch.multiple(nv, nvmlDeviceGetHandleByPciBusId=calls.find, **names),
            nvml.opened(PciAddress(GPU)) as device,
        ):
            self.assertEqual("handle", device)
        order = [call[0] for call in calls.mock_calls]
        self.assertEqual(["none", "find", "end", "all", "find", "end"], order)
