"""The real executor on a world in memory, while someone else acts (safety rules 2, 3 and 11)."""

import random
from dataclasses import replace

from nova_mig.errors import Unavailable
from nova_mig.model.host import Domain
from nova_mig.model.intents import Drain, Intents
from nova_mig.model.step import Action
from tests.support import depth, hosts
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.scenarios import CLASS_1G, GPU, TYPE_1G, VF0, VF1
from tests.support.site import WorldSite
from tests.support.world import World, read_config
from tests.unit.test_properties import busy_vfs, holdings


def surplus():
    """B is to lose its mdev to the cap."""
    mdevs = [s.mdev(1, VF0, TYPE_1G), s.mdev(2, VF1, TYPE_1G)]
    return s.host(
        s.conf({TYPE_1G: [VF0, VF1]}, {TYPE_1G: 1}),
        {CLASS_1G: [VF0, VF1]},
        [s.gpu(s.SEVEN[:2])],
        mdevs=mdevs,
    )


def land(world, vf):
    """A claim slips through a fence that Nova has just undone."""
    world.offers[vf].reserved = 0
    world.offers[vf].consumers.append(s.server_id(9))


def placed(world):
    return {uuid: vgpu.parent for uuid, vgpu in world.machine.vgpus.items()}


def run(world, moment, action):
    site = WorldSite(world)
    site.when(lambda now: now[0] == moment, action)
    outcome = site.run()
    assert not (outcome.failures or outcome.after.steps), outcome
    return [step.action.value for step in outcome.taken]


class LookAgain(RuleTest):
    def test_a_claim_during_the_wait_keeps_its_mdev(self):
        world = World(surplus())
        run(world, "wait", lambda: land(world, VF1))
        self.assertEqual({s.mdev_id(2): VF1}, placed(world))

    def test_a_domain_that_appears_keeps_its_mdev(self):
        world = World(surplus())
        guest = Domain(s.server_id(9), "guest", False, False, (s.mdev_id(2),), ())
        run(world, "wait", lambda: world.domains.append(guest))
        self.assertEqual({s.mdev_id(2): VF1}, placed(world))

    def test_a_fence_that_nova_undoes_is_set_again_first(self):
        world = World(surplus())
        taken = run(world, "wait", lambda: setattr(world.offers[VF1], "reserved", 0))
        self.assertEqual((["fence", "fence", "remove"], 0), (taken, world.offers[VF1].free))

    def test_a_claim_just_before_the_fence_is_not_fenced_and_gets_a_slice(self):
        world = World(s.host({TYPE_1G: [VF0, VF1]}, {CLASS_1G: [VF0, VF1]}, [s.gpu(s.SEVEN[:1])]))
        run(world, "fence", lambda: land(world, VF1))
        self.assertEqual(
            ([VF1], 0, {}), (list(placed(world).values()), world.offers[VF1].reserved, world.free())
        )

    def test_an_edit_of_nova_conf_during_the_wait(self):
        world = World(surplus())
        config = read_config(s.conf({TYPE_1G: [VF0, VF1]}, {TYPE_1G: 2}))
        run(world, "wait", lambda: setattr(world, "config", config))
        self.assertEqual((2, {CLASS_1G: 2}), (len(placed(world)), world.free()))

    def test_claims_in_flight_get_their_time(self):
        site = WorldSite(World(surplus()), settle_time=1000)
        site.run()
        moments = [moment for moment in site.moments if moment[0] != "look"]
        self.assertEqual(["fence", "wait", "remove"], [name for name, _ in moments])
        self.assertGreater(moments[1][1], 900)
        self.assertEqual("look", site.moments[site.moments.index(moments[2]) - 1][0])

    def test_a_build_puts_off_mdev_changes_until_it_has_arrived(self):
        world = World(s.host(servers=[s.server(1, "building")]))
        site, meanwhile = WorldSite(world, build_wait=1000, settle_time=0), []
        site.when(lambda now: now[0] == "wait", lambda: meanwhile.append(placed(world)))
        site.when(lambda now: now[0] == "wait", world.claims.clear)
        site.run()
        self.assertEqual(([{}], 4), (meanwhile, len(placed(world))))

    def test_but_not_for_ever(self):
        world = World(s.host(servers=[s.server(1, "building")]))
        WorldSite(world, build_wait=0.01).run()
        self.assertEqual(4, len(placed(world)))

    def test_a_claim_before_any_look_or_wait_keeps_what_it_found(self):
        claimed = 0
        for seed in range(depth.size(quick=20, usual=100, slow=3000)):
            rng, world = random.Random(seed), hosts.of_any_kind(seed)
            site, found = WorldSite(world), []
            delay = rng.randint(1, 6)

            def is_due(now, site=site, delay=delay):
                return now[0] in ("look", "wait") and len(site.moments) >= delay

            def claim(rng=rng, world=world, found=found):
                idle = sorted(set(placed(world).values()) & set(world.offers) - busy_vfs(world))
                for vf in rng.sample(idle, min(1, len(idle))):
                    land(world, vf)
                    found.append((vf, holdings(world, {vf})))

            site.when(is_due, claim)
            site.run()
            for vf, held in found:
                claimed += 1
                self.assertLessEqual(held, holdings(world, {vf}), seed)
        self.assertGreater(claimed, 0)


class FullDisk(RuleTest):
    def site(self, document):
        site = WorldSite(World(document))
        site.writable = False
        return site

    def drain(self, result):
        places = tuple(piece.place for piece in result.host.gpus[0].hardware.slices)
        return replace(Intents(), drains=(Drain(GPU, places),))

    def test_a_servers_mdev_comes_back_and_the_host_is_repaired(self):
        site = self.site(s.host(servers=[s.server(1, "stopped", [VF0], [1])]))
        outcome = site.run()
        self.assertEqual((Action.RESTORE, ()), (outcome.taken[0].action, outcome.after.errors))

    def test_a_drain_that_cannot_be_stored_does_not_begin(self):
        site = self.site(s.pinned())
        self.assertRaises(Unavailable, site.run, intend=self.drain)
        self.assertEqual(4, len(placed(site.world)))

    def test_the_agent_goes_on_repairing_without_it(self):
        site = self.site(s.broken())
        outcome = site.run(intend=self.drain, must_store=False)
        self.assertEqual(((), ["the disk is full"]), (outcome.after.errors, site.warnings))
        self.assertEqual(4, len(site.world.machine.cards[0].instances))
