"""Which providers count as verified, and whose labels are whose."""

from dataclasses import replace

from nova_mig.model.host import Unchecked
from nova_mig.model.labels import VERIFIED, Labels
from nova_mig.rules.host.plan import labels, overdue
from tests.support import scenarios as s
from tests.support.rules import RuleTest, label_steps
from tests.support.scenarios import GPU, TYPE_1G, TYPE_2G, VF0, VF1, VF2, VF3
from tests.support.world import World

GOLD = {TYPE_2G: Labels(frozenset(["CUSTOM_GOLD"]))}


def verified(world, listed=GOLD, given_up=()):
    for step in label_steps(world.observe(), listed, given_up):
        world.take(step)
    return [vf for vf, offer in sorted(world.offers.items()) if VERIFIED in offer.traits]


class Verified(RuleTest):
    def test_only_a_pinned_slice_of_the_right_type_and_class(self):
        self.assertEqual([], verified(World(s.host())))
        self.assertEqual([VF0], verified(World(s.broken())))
        self.assertEqual(
            [VF0, VF1, VF2],
            verified(World(s.pinned(providers={s.CLASS_1G: [VF0, VF1, VF3], s.CLASS_2G: [VF2]}))),
        )

    def test_it_goes_when_a_slice_does(self):
        world = World(s.pinned())
        self.assertEqual([VF0, VF1, VF2, VF3], verified(world))
        card = world.machine.cards[0]
        card.instances[1].sms = 0
        self.assertEqual([VF2, VF3], verified(world))
        card.destroy_instance(card.instances[1])
        self.assertEqual([VF2, VF3], verified(world))

    def test_what_cannot_be_seen_keeps_it_until_the_card_is_given_up(self):
        world = World(s.pinned())
        verified(world)
        blind = replace(world.observe(), domains=None, unchecked=(Unchecked("libvirt", "down"),))
        self.assertEqual([], label_steps(blind))
        sick = World(s.host(gpus=[s.gpu(fault="hang")], servers=[s.server(1, "building", [VF0])]))
        for vf, offer in sick.offers.items():
            offer.traits = world.offers[vf].traits
        self.assertEqual([VF0, VF1, VF2, VF3], verified(sick))
        self.assertEqual([], verified(sick, given_up=[GPU]))
        self.assertEqual(
            [VF1, VF2, VF3], [step.vf for step in overdue.fences(sick.assess(), [GPU])]
        )

    def test_a_listed_trait_follows_its_type_and_others_stay(self):
        world = World(s.pinned())
        world.excluded = (VF3,)
        world.offers[VF0].traits = world.offers[VF3].traits = ("CUSTOM_GOLD", "CUSTOM_MINE")
        verified(world, {**GOLD, TYPE_1G: Labels()})
        theirs = [
            [t for t in world.offers[vf].traits if "NOVA_MIG" not in t] for vf in (VF0, VF2, VF3)
        ]
        self.assertEqual([["CUSTOM_MINE"], ["CUSTOM_GOLD"], ["CUSTOM_GOLD", "CUSTOM_MINE"]], theirs)

    def test_profiles_that_differ_get_different_traits(self):
        names = ["1g.24gb", "1g.24gb+me", "1g.24gb-me", "1g.24gb+me.all", "1g.24gb+gfx"]
        self.assertEqual(len(names), len({labels.trait("PROFILE", name) for name in names}))
