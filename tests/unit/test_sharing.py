"""Time-sliced cards, with VFs and without, and slices that carry several vGPUs."""

from dataclasses import replace

from nova_mig.model.goals import BootGoals, Goals
from nova_mig.model.host import Unchecked
from nova_mig.model.intents import Intents
from nova_mig.model.labels import VERIFIED
from nova_mig.rules.fleet.audit import survey
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.layouts import requests
from nova_mig.rules.host.plan import last_seen
from nova_mig.rules.slices import notation
from tests.support import clouds
from tests.support import scenarios as s
from tests.support.rules import RuleTest, label_steps
from tests.support.scenarios import (
    A40_2Q,
    A40_4Q,
    GPU,
    GPU2,
    RTX_8Q,
    RTX_12Q,
    T4_4Q,
    T4_8Q,
    VF0,
    VF1,
)
from tests.support.world import World

VFS = [s.vf(number) for number in range(32)]


def a40(mapping=None, providers=None, **more):
    offered = {"VGPU": VFS} if providers is None else providers
    card = s.gpu([], card="a40", **more.pop("card", {}))
    return s.host(mapping or {A40_2Q: []}, offered, [card], **more)


def t4(total=4, mapping=None, **more):
    providers = [{"class": "VGPU", "vfs": [GPU], "total": total}]
    return s.host(mapping or {T4_4Q: [GPU]}, providers, [s.gpu([], card="t4")], **more)


def rtx(mapping, slices=2, **more):
    return s.host(mapping, {}, [s.gpu(s.GFX[:slices], card=s.RTX)], **more)


def repaired(document):
    world = World(document)
    world.apply()
    world.nova_update()
    return world


class TimeSliced(RuleTest):
    def test_32_vfs_become_24(self):
        (found,) = self.assert_findings(a40(), ("capacity-overstated", GPU))
        self.assertIn("offers 32 for the 2 GB vGPUs", found.message)
        world = repaired(a40())
        self.assertEqual({"VGPU": 24}, world.free())
        self.assert_findings(world)

    def test_the_other_cards_with_vfs(self):
        for card, kind, room in (("a10", 591, 12), ("l4", 911, 12), ("l40s", 1148, 24)):
            document = s.host({f"nvidia-{kind}": []}, {"VGPU": VFS}, [s.gpu([], card=card)])
            self.assert_findings(document, ("capacity-overstated", GPU))
            self.assertEqual({"VGPU": room}, repaired(document).free(), card)

    def test_an_idle_mdev_of_another_size_blocks_the_whole_card(self):
        world = World(a40(providers={}, mdevs=[s.mdev(1, VF0, A40_4Q)]))
        self.assert_findings(world, ("mdev-stale", VF0))
        self.assertEqual(1, world.apply())
        self.assertEqual(24, len(world.machine.vgpus))

    def test_a_servers_size_beats_that_of_more_vfs(self):
        world = repaired(
            a40(
                {A40_2Q: VFS[2:], A40_4Q: [VF0, VF1]},
                {"VGPU": [VF0]},
                mdevs=[s.mdev(1, VF0, A40_4Q)],
                servers=[s.server(1, "stopped", [VF0], [1])],
            )
        )
        self.assertEqual({"VGPU": 1}, world.free())
        self.assert_findings(world, ("sizes-mixed", GPU))

    def test_a_lost_mdevs_size_beats_that_of_a_build(self):
        world = World(
            a40(
                {A40_2Q: VFS[2:], A40_4Q: [VF0, VF1]},
                {"VGPU": [VF0, VFS[2]]},
                mdevs=[s.mdev(1, VF0, A40_4Q, defined=True, active=False)],
                servers=[s.server(1, "stopped", [VF0], [1]), s.server(2, "building", [VFS[2]])],
            )
        )
        self.assertEqual((), world.assess().plan.violations)
        world.apply()
        self.assertIn(s.mdev_id(1), world.machine.vgpus)

    def test_mixed_size_mode_is_unchecked_and_untouched(self):
        result = World(a40(card={"mixed_sizes": True}, mdevs=[s.mdev(1, VF0, A40_4Q)])).assess()
        self.assertEqual(((), [GPU]), (result.steps, [entry.subject for entry in result.unchecked]))

    def test_a_snapshot_without_sizes_is_unchecked(self):
        host = World(a40()).observe()
        (gpu,) = host.gpus
        types = tuple(replace(k, per_slice=1, framebuffer_mib=None) for k in gpu.hardware.types)
        gpu = replace(gpu, hardware=replace(gpu.hardware, types=types))
        result = assess(replace(host, gpus=(gpu,)))
        self.assertEqual(((), [GPU]), (result.steps, [entry.subject for entry in result.unchecked]))

    def test_it_is_never_given_mig_mode(self):
        for vfs in (True, False):
            result = World(
                s.host({"nvidia-468": [VF0]}, {}, [s.gpu([], mig=False, vfs=vfs)])
            ).assess()
            self.assertIn("time-sliced", requests.obstacle(result, result.view.cards[GPU]).reason)
        (seen,) = last_seen.update(repaired(a40()).assess()).cards
        self.assertFalse(seen.mig)

    def test_the_agents_traits_let_the_fleet_judge_it(self):
        step = label_steps(repaired(a40()).observe())[0]
        self.assertLessEqual({VERIFIED, "CUSTOM_NOVA_MIG_SHARE_1_OF_24"}, step.added.traits)
        for number, codes in ((24, []), (25, ["capacity-impossible"])):
            vfs = [clouds.provider(vf, s.CLASS_1G, traits=step.added.traits) for vf in VFS[:number]]
            found = survey.survey(clouds.cloud_of(clouds.node("h", *vfs)), {}, (), 300).findings
            self.assertEqual(codes, [finding.code for _, finding in found])


class WithoutVfs(RuleTest):
    def serving(self, state="running", **more):
        servers = [s.server(n, state, [GPU], [n]) for n in (1, 2)]
        mdevs = [s.mdev(n, GPU, T4_4Q) for n in (1, 2, 3)]
        return t4(**{"servers": servers, "mdevs": mdevs, **more})

    def test_a_card_with_servers_is_right_as_it_is(self):
        result = World(self.serving()).assess()
        self.assertEqual(((), ()), (result.findings, result.steps))
        self.assertEqual([(4, 4, 2)], [(c.advertised, c.real, c.used) for c in result.capacity])

    def test_leftovers_of_another_type_go(self):
        mdevs = [s.mdev(1, GPU, T4_8Q), s.mdev(2, GPU, T4_4Q, defined=True, active=False)]
        world = World(t4(2, mdevs=mdevs))
        self.assert_steps(world, *((verb, GPU) for verb in ("fence", "undefine", "remove", "lift")))
        self.assertEqual({"VGPU": 4}, repaired(t4(2, mdevs=mdevs)).free())

    def test_too_large_a_total_stays_fenced(self):
        self.assert_findings(t4(16), ("inventory-stale", GPU))
        self.assert_steps(t4(16), ("fence", GPU))
        self.assert_findings(self.serving(total=16), ("capacity-overstated", GPU))
        self.assert_steps(self.serving(total=16))

    def test_an_idle_mdev_stays_while_a_server_is_being_built(self):
        document = t4(mdevs=[s.mdev(1, GPU, T4_8Q)], servers=[s.server(1, "building", [GPU])])
        self.assertFalse(self.finding(document, "mdev-stale").automatic)
        self.assert_steps(document)

    def test_and_so_does_a_definition_that_nova_may_start_for_it(self):
        mdevs = [s.mdev(1, GPU, T4_4Q), s.mdev(2, GPU, T4_4Q, defined=True, active=False)]
        servers = [s.server(1, "running", [GPU], [1])]
        self.assert_steps(t4(mdevs=mdevs, servers=servers), ("undefine", GPU))
        self.assert_steps(t4(mdevs=mdevs, servers=[*servers, s.server(2, "building", [GPU])]))

    def test_every_servers_mdevs_come_back(self):
        servers = [s.server(1, "stopped", [GPU], [1, 2]), s.server(2, "stopped", [GPU], [3])]
        world = World(t4(servers=servers))
        self.assert_steps(world, *[("restore", GPU)] * 3)
        world.apply()
        world.last_seen = last_seen.update(world.assess())
        world.reboot()
        blind = replace(world.observe(), tree=None, unchecked=(Unchecked("Placement", "down"),))
        self.assertEqual(3, len(assess(blind, Goals(boot=BootGoals())).steps))

    def test_a_cap_below_a_whole_card_hides_it(self):
        text = s.conf({T4_4Q: [GPU]}, {T4_4Q: 3})
        self.assertIn("multiple of 4", self.finding(t4(mapping=text), "config-ignored").fix)
        self.assertEqual({}, repaired(t4(mapping=text)).free())

    def test_another_vendors_card_is_named_and_left_alone(self):
        cards = [s.gpu(s.SEVEN[:1]), s.gpu([], GPU2, "other-vendor")]
        document = s.host({s.TYPE_1G: [VF0]}, {s.CLASS_1G: [VF0], "VGPU": [GPU2]}, cards)
        document["mdevs"] = [s.mdev(1, VF0, s.TYPE_1G), s.mdev(2, GPU2, "other-1", defined=True)]
        self.assertEqual(GPU2, self.finding(document, "mdev-not-managed").subject)
        self.assert_steps(document)


class SharedSlices(RuleTest):
    def test_each_slice_carries_several(self):
        self.assertEqual({"VGPU": 6}, repaired(rtx({RTX_8Q: []})).free())

    def test_two_sizes_get_slices_of_their_own(self):
        world = repaired(rtx({RTX_8Q: VFS[:8], RTX_12Q: VFS[8:16]}))
        self.assertEqual({"VGPU": 3 + 2}, world.free())
        self.assert_findings(world)

    def test_a_slice_on_which_a_guest_runs_keeps_its_size(self):
        mdevs = [s.mdev(n, VFS[n], RTX_12Q) for n in range(4)]
        world = World(rtx({RTX_12Q: VFS[:2] + VFS[4:8], RTX_8Q: VFS[8:16]}, mdevs=mdevs))
        # The first two share a slice, so their guests are moved apart.
        first, second, third = (world.machine.vgpus[s.mdev_id(n)] for n in range(3))
        second.instance_id, third.instance_id = third.instance_id, second.instance_id
        first.open = second.open = True
        self.assertIsNot(first.instance, second.instance)
        self.assertEqual(1, world.apply())
        world.nova_update()
        self.assertEqual([RTX_12Q] * 4, [vgpu.type.id for vgpu in world.machine.vgpus.values()])
        self.assertEqual((), world.assess().steps)

    def test_the_room_beside_a_stopped_server_on_a_second_slice_is_pinned(self):
        mdevs = [s.mdev(n, VFS[n], RTX_8Q) for n in range(4)]
        servers = [s.server(n, "stopped", [VFS[n]], [n]) for n in (0, 1, 3)]
        mapping = {RTX_8Q: [*VFS[:2], *VFS[3:8]], RTX_12Q: VFS[8:16]}
        providers = {"VGPU": [VFS[0], VFS[1], VFS[3]]}
        card = s.gpu(s.GFX[:3], card=s.RTX)
        world = World(s.host(mapping, providers, [card], mdevs=mdevs, servers=servers))
        world.apply()
        world.nova_update()
        self.assertEqual({"VGPU": 3 + 2}, world.free())
        self.assert_findings(world)

    def beside_an_empty_slice(self, providers, servers):
        """A 12 GB pin is on one slice. A stale mdev is on the one that the driver fills first."""
        mapping = {RTX_12Q: [VF1, VFS[2], VFS[4]], RTX_8Q: [VFS[3]]}
        mdevs = [s.mdev(0, VF0, RTX_8Q), s.mdev(1, VF1, RTX_12Q)]
        world = World(
            s.host(mapping, providers, [s.gpu(s.GFX[:2], card=s.RTX)], mdevs=mdevs, servers=servers)
        )
        self.assertEqual(1, world.apply())
        self.assertEqual(set(VFS[1:4]), {vgpu.parent for vgpu in world.machine.vgpus.values()})

    def test_a_size_without_a_slice_is_pinned_first(self):
        self.beside_an_empty_slice({}, [])

    def test_a_build_of_that_size_goes_before_a_build_of_the_other(self):
        builds = [s.server(n, "building", [VFS[n]]) for n in (2, 3)]
        self.beside_an_empty_slice({"VGPU": VFS[2:4]}, builds)

    def test_a_build_of_that_size_goes_before_a_lost_mdev_that_waits_for_a_fence(self):
        servers = [s.server(2, "stopped", [VFS[2]], [2]), s.server(3, "building", [VFS[3]])]
        self.beside_an_empty_slice({"VGPU": VFS[2:5]}, servers)

    def test_a_slice_that_no_vf_needs_is_reported(self):
        self.assert_findings(repaired(rtx({RTX_8Q: VFS[:3]})), ("slice-unreachable", GPU))

    def test_a_reslice_leaves_both_guests_of_a_slice_alone(self):
        world = World(rtx({RTX_8Q: []}, mdevs=[s.mdev(n, VFS[n], RTX_8Q) for n in range(6)]))
        for number in (0, 1):
            world.machine.vgpus[s.mdev_id(number)].open = True
        held = world.machine.vgpus[s.mdev_id(0)].instance
        for number, vgpus in ((1, 3), (3, 9)):
            result = world.assess()
            card = result.view.cards[GPU]
            target = notation.counts(card.hardware.profiles, [("1g.24gb+gfx", number)])
            world.intents = Intents().with_(GPU, requests.to_layout(result, card, target))
            world.apply()
            self.assertEqual(vgpus, len(world.machine.vgpus))
            self.assertIs(held, world.machine.vgpus[s.mdev_id(1)].instance)
