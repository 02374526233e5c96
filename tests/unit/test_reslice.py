"""Re-slicing and draining, on the lab's model of the driver."""

import random
from collections import Counter
from pathlib import Path

from nova_mig.model.intents import Drain, Intents, Reslice
from nova_mig.model.labels import VERIFIED
from nova_mig.model.step import Action
from nova_mig.rules.host.layouts import progress, requests
from nova_mig.rules.host.plan import last_seen
from nova_mig.rules.slices import notation, solver
from nova_mig.systems.storage import stored
from tests.support import depth
from tests.support import scenarios as s
from tests.support.hosts import PLAIN, TYPES, ask, mapped_once
from tests.support.rules import RuleTest
from tests.support.scenarios import ALL, GPU, TYPE_1G, VF0, VF1
from tests.support.world import World
from tests.unit.test_solver import at, target


def layout(world):
    return frozenset(piece.place for piece in world.observe().gpus[0].hardware.slices)


class Properties(RuleTest):
    def test_no_server_loses_its_slice_even_after_a_kill(self):
        rng, done = random.Random(2008883), 0
        for _ in range(depth.size(quick=60, usual=300, slow=4000)):
            world, wanted = mapped_once(rng), solver.counts(rng.choice(PLAIN))
            if not isinstance(ask(world, wanted), Reslice):
                continue
            done += 1
            used = [vf for vf, offer in world.offers.items() if offer.consumers]
            held = {v.uuid: v.instance for v in world.machine.vgpus.values() if v.parent in used}
            steps = world.assess().steps
            for step in steps[: rng.randint(0, len(steps))]:
                self.assertFalse(step.vf in used and step.action is Action.FENCE, step)
                if step.action in (Action.REMOVE, Action.UNDEFINE) and step.vf in world.offers:
                    self.assertEqual(0, world.offers[step.vf].free)
                world.take(step)
            if rng.random() < 0.5:
                world.nova_update()
            world.apply()
            self.assertEqual((wanted, Intents()), (solver.counts(layout(world)), world.intents))
            self.assertEqual(held, {uuid: world.machine.vgpus[uuid].instance for uuid in held})
            self.assertTrue(all(vgpu.can_start for vgpu in world.machine.vgpus.values()))
            world.nova_update()
            world.apply()
            free = Counter(s.CLASSES[TYPES[place.profile[:2]]] for place in layout(world))
            free.subtract(world.offers[vf].resource_class for vf in used)
            self.assertEqual(dict(+free), world.free())
        self.assertGreater(done, depth.size(quick=10, usual=50, slow=500))


class Reslicing(RuleTest):
    def test_each_new_slice_is_pinned_at_once(self):
        world = World(s.mapped_once())
        ask(world, target("3g.20gb", "1g.5gb:4"))
        actions = [step.action.value for step in world.assess().steps]
        self.assertEqual(["fence", "remove", "destroy", "create", "pin", "create", "pin"], actions)

    def test_a_free_slice_goes_first_to_the_server_that_waits_for_it(self):
        building = [s.server(1, "building", [ALL[5]])]
        world = World(
            s.host(s.MAP_ONCE, {s.CLASS_1G: [ALL[5]]}, [s.gpu(s.SEVEN[:1])], servers=building)
        )
        ask(world, target("1g.5gb:2"))
        self.assert_steps(world, ("pin", ALL[5]), ("create", GPU), ("pin", VF0))

    def test_every_slice_that_a_stopped_server_may_hold_is_busy(self):
        servers = [s.server(1, "stopped", [VF0], [4])]
        refusal = ask(World(s.mapped_once(servers=servers)), target("1g.5gb", "3g.20gb"))
        self.assertIn(f"may be held by {s.server_id(1)}", refusal.reason)
        self.assertIn("The nearest that fits is: 3g.20gb 1g.5gb:2", refusal.reason)
        running = World(s.mapped_once(servers=[s.server(1, "running", [VF0], [4])]))
        self.assertIsInstance(ask(running, target("1g.5gb", "3g.20gb")), Reslice)

    def test_a_claim_halfway_turns_it_back(self):
        world = World(s.mapped_once())
        ask(world, target("3g.20gb", "4g.20gb"))
        for step in world.assess().steps[:5]:
            world.take(step)
        self.assertNotIn("2g.10gb", notation.spell(layout(world)))
        world.offers[VF1].consumers.append(s.server_id(9))
        world.apply()
        self.assertEqual((at(*s.MIXED), Intents()), (layout(world), world.intents))

    def test_a_refusal_on_the_way_back_ends_it(self):
        world = World(s.mapped_once())
        world.intents = Intents((Reslice(GPU, tuple(at("3g.20gb@4")), None),))
        self.assertEqual(Intents(), progress.advance(world.assess(), [GPU]))

    def test_a_failure_on_a_card_that_is_lost_leaves_only_the_way_back(self):
        world, former = World(s.host(gpus=[s.gpu(fault="lost")])), solver.ordered(at(*s.MIXED))
        world.intents = Intents((Reslice(GPU, tuple(at("7g.40gb@0")), former),))
        back = progress.advance(world.assess(), [GPU])
        self.assertEqual(Intents((Reslice(GPU, former, None),)), back)

    def test_a_stopped_servers_profile_is_made_last(self):
        world = World(s.mapped_once(servers=[s.server(1, "stopped", [ALL[7]], [2])]))
        ask(world, target("2g.10gb:3", "1g.5gb"))
        made = [s.target.place.profile for s in world.assess().steps if s.action is Action.CREATE]
        self.assertEqual(["1g.5gb", "2g.10gb", "2g.10gb"], made)

    def test_nothing_is_sliced_under_a_doubt(self):
        world = World(s.mapped_once())
        ask(world, target("3g.20gb"))
        world.started_at, world.started_with = 1.0, World(s.host()).config
        self.assert_steps(world)

    def test_intents_version_1(self):
        """The sample stands for what a released version wrote. Never regenerate it."""
        loaded = stored.INTENTS.load(Path(__file__).parents[1] / "data/intents-1.json")
        reslice = Reslice(GPU, tuple(at("7g.40gb@0")), solver.ordered(at(*s.MIXED)))
        self.assertEqual(Intents((reslice,), (Drain(s.GPU2, tuple(at("3g.20gb@4"))),)), loaded)


class Draining(RuleTest):
    def test_it_holds_up_no_other_card(self):
        far, cards = s.vf(0, s.GPU2), [s.gpu(), s.gpu(s.SEVEN[:1], s.GPU2)]
        world = World(s.host({TYPE_1G: [VF0, far]}, {s.CLASS_1G: [VF0, far]}, cards))
        world.intents = Intents(drains=(Drain(GPU, ()),))
        self.assertIn((Action.PIN, far), [(s.action, s.vf) for s in world.assess().steps])

    def test_a_card_that_was_wiped_keeps_its_layout(self):
        for vfs in (True, False):
            world = World(s.host(gpus=[s.gpu([], vfs=vfs)]))
            world.last_seen = last_seen.update(World(s.pinned()).assess())
            result = world.assess()
            drain = requests.to_drain(result, result.view.cards[GPU])
            self.assertEqual(at(*s.MIXED), frozenset(drain.layout))

    def test_an_undrain_that_fails_leaves_it_drained_with_its_layout(self):
        world, drain = World(s.host(gpus=[s.gpu([])])), Drain(GPU, solver.ordered(at(*s.MIXED)))
        result = world.assess()
        world.intents = Intents((requests.to_undrain(result, result.view.cards[GPU], drain),))
        self.assertEqual(Intents(drains=(drain,)), progress.advance(world.assess(), [GPU]))

    def test_slices_go_as_they_come_free_and_all_come_back(self):
        servers = [s.server(1, "running", [ALL[10]], [1]), s.server(2, "stopped", [VF0], [4])]
        world = World(s.mapped_once(servers=servers))
        for offer in world.offers.values():
            offer.traits = (VERIFIED,)
        result = world.assess()
        drain = requests.to_drain(result, result.view.cards[GPU])
        world.intents = Intents(drains=(drain,))
        world.apply()
        self.assertEqual(("3g.20gb 1g.5gb:2", {}), (notation.spell(layout(world)), world.free()))
        self.assertEqual({()}, {offer.traits for offer in world.offers.values()})
        self.assertEqual(2, len(self.finding(world, "gpu-drained").servers))
        world.nova_update()
        self.assert_steps(world, ("fence", VF1))
        self.assertIn(self.finding(world, "drained-but-offered"), world.assess().errors)

        world.domains.pop()
        world.offers[VF0].consumers.clear()
        world.apply()
        self.assertEqual("3g.20gb", notation.spell(layout(world)))
        result = world.assess()
        world.intents = Intents((requests.to_undrain(result, result.view.cards[GPU], drain),))
        world.apply()
        world.nova_update()
        self.assertEqual(
            (at(*s.MIXED), {s.CLASS_1G: 2, s.CLASS_2G: 1}), (layout(world), world.free())
        )
        self.assertEqual(
            TYPE_1G, world.machine.vgpus[world.assess().view.vfs[VF0].active.uuid].type.id
        )
