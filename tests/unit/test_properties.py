"""What every plan must achieve, judged by the model of the driver and not by the rules."""

import contextlib
import copy
import random
from collections import Counter

import testtools
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from nova_mig.model.step import Action
from tests.support import depth, generate
from tests.support.world import World

seeded = settings(
    max_examples=depth.size(quick=50, usual=200, slow=5000),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
seeds = st.integers(0, 2**32)


def random_world(seed, conflicts=False):
    """Every third has time-sliced cards or shared slices."""
    models = [generate.SHARING] if seed % 3 == 1 else []
    return World(generate.scenario(random.Random(seed), conflicts, *models))


def busy_vfs(world):
    named = {uuid for domain in world.domains for uuid in domain.mdevs}
    homes = {*world.definitions, *((name, v.parent) for name, v in world.machine.vgpus.items())}
    allocated = {vf for vf, offer in world.offers.items() if offer.consumers}
    return allocated | {vf for uuid, vf in homes if uuid in named}


def holdings(world, vfs):
    """The mdevs of these VFs, the slices under them, and their providers."""
    return {
        *((v.uuid, v.parent, v.instance) for v in world.machine.vgpus.values() if v.parent in vfs),
        *((vf, o.resource_class, o.total) for vf, o in world.offers.items() if vf in vfs),
        *((vf, "open") for vf, o in world.offers.items() if vf in vfs and o.reserved < o.total),
    }


def boot_everything(world):
    """Fills every mapped VF that can be filled, offered ones first, as Nova would."""
    machine, reading, busy = copy.deepcopy(world.machine), world.reading, busy_vfs(world)
    held = {v.parent: v for v in machine.vgpus.values()}
    count = Counter(
        v.type.id for vf, v in held.items() if vf in busy and v.type.id == reading.of(vf)[0]
    )
    booted = Counter()
    offered = {vf for vf, offer in world.offers.items() if offer.free}
    vfs = [vf for card in machine.cards for vf in card.vfs if vf not in busy]
    for card in (card for card in machine.cards if not card.vfs):  # Its own parent.
        kind = next((k for k in card.product.types if k.id == reading.of(card.address)[0]), None)
        if kind:
            there = sum(vgpu.type == kind for vgpu in card.vgpus) + card.available(
                card.address, kind
            )
            offer = world.offers.get(card.address)
            taken = len(offer.consumers) if offer else 0
            booted[reading.of(card.address)[1]] += there - taken
    for vf in sorted(vfs, key=lambda vf: vf not in offered):
        kind = reading.of(vf)[0]
        if not kind or count[kind] >= reading.caps.get(kind, len(vfs) + len(busy)):
            continue
        with contextlib.suppress(OSError):
            vgpu = held.get(vf) or machine.create(vf, kind, vf)
            if vgpu.type.id == kind and vgpu.can_start:
                count[kind] += 1
                booted[reading.of(vf)[1]] += 1
    return dict(+booted)


def hides_a_lost_slice(world):
    """The driver's only sign of it is a spare slice too many, so a truly spare one masks it."""
    for card in world.machine.cards:
        for lost in (v for v in card.vgpus if not v.can_start):
            slices = sum(i.profile.id == lost.type.profile_id for i in card.instances)
            if sum(v.type == lost.type for v in card.vgpus) < slices:
                return True
    return False


def hides_a_wrong_total(world):
    """A fenced provider's total is read only when its VF has an mdev, or by the lift itself."""
    return any(
        vf != vf.first_on_bus and offer.reserved == offer.total > 1
        for vf, offer in world.offers.items()
    )


def may_scatter(world):
    """The driver picks the slice, so two sizes on one profile can take more than they need."""
    shared = (card for card in world.machine.cards if "RTX" in card.product.name)
    return any(len({v.type.framebuffer_gb for v in card.vgpus}) > 1 for card in shared)


def is_scattered(world):
    """vGPUs are on several slices of a card for which nova.conf maps two sizes."""
    for card in (card for card in world.machine.cards if "RTX" in card.product.name):
        mapped = {world.reading.of(vf)[0] for vf in card.vfs}
        sizes = {kind.framebuffer_gb for kind in card.product.types if kind.id in mapped}
        if len(sizes) > 1 and len({v.instance.id for v in card.vgpus if v.instance}) > 1:
            return True
    return False


class PlanProperties(testtools.TestCase):
    @seeded
    @given(seeds, st.booleans())
    def test_no_step_takes_from_a_busy_vf(self, seed, conflicts):
        world = random_world(seed, conflicts)
        busy = busy_vfs(world)

        def take(step):
            before = holdings(world, busy)
            if step.action in (Action.UNDEFINE, Action.REMOVE, Action.RETIRE):
                offer = world.offers.get(step.vf)
                self.assertTrue(
                    step.needs_settle and not (offer and offer.free and step.vf not in busy)
                )
            world.take(step)
            self.assertLessEqual(before, holdings(world, busy), str(step))

        world.apply(take=take)
        self.assertLessEqual(busy, busy_vfs(world))

    @seeded
    @given(seeds)
    @example(6941890)
    @example(123727)
    def test_free_capacity_is_what_can_boot(self, seed):
        world = random_world(seed)
        # One size stays scattered when the other's mdevs have gone, or before they come.
        scattered = may_scatter(world) or is_scattered(world)
        world.apply()
        # A card without VFs keeps its leftovers while a server is being built on it.
        building = (vf for sv in world.scenario.servers if not sv.mdevs for vf in sv.holds)
        if hides_a_lost_slice(world) or any(vf == vf.first_on_bus for vf in building):
            return
        bootable = boot_everything(world)
        # A card without VFs that has servers is not fenced, and waits for Nova.
        if all(vf != vf.first_on_bus for vf in busy_vfs(world)):
            self.assertLessEqual(Counter(world.free()), Counter(bootable))
        world.nova_update()
        if scattered or may_scatter(world):  # Then less may be on offer, and never more.
            self.assertLessEqual(Counter(world.free()), Counter(bootable))
            return
        self.assertEqual(bootable, world.free())
        result = world.assess()
        self.assertEqual(((), ()), (result.steps, result.errors))
        self.assertEqual(
            bootable,
            {c.resource_class: c.real - c.used for c in result.capacity if c.real > c.used},
        )

    @seeded
    @given(seeds)
    @example(102211)
    @example(105319)
    def test_every_server_ends_with_its_slice(self, seed):
        world = random_world(seed)
        world.apply()
        backed = {v.uuid: v.parent for v in world.machine.vgpus.values() if v.can_start}
        self.assertLessEqual(
            {vf for vf in busy_vfs(world) if vf != vf.first_on_bus}, set(backed.values())
        )
        self.assertLessEqual({u for d in world.domains for u in d.mdevs}, set(backed))

    @seeded
    @given(seeds, st.booleans())
    @example(23958964, True)
    @example(204109, True)
    @example(17752, True)
    def test_a_second_plan_is_empty(self, seed, conflicts):
        world = random_world(seed, conflicts)
        # Such a fault shows only once the spare slices are pinned.
        hidden = hides_a_lost_slice(world) or hides_a_wrong_total(world)
        scattered = may_scatter(world) or is_scattered(world)
        doubled = any(vf != vf.first_on_bus and o.total > 1 for vf, o in world.offers.items())
        rounds = world.apply()
        # Where the driver refuses a pin that should fit, the next plan does without it.
        refuses = scattered or may_scatter(world) or is_scattered(world)
        # That plan can pin a VF whose wrong total the first has hidden behind a fence.
        hidden = hidden or (refuses and doubled)
        self.assertLessEqual(rounds, 1 + hidden + refuses)

    @settings(seeded, max_examples=seeded.max_examples // 5)
    @given(seeds, st.booleans())
    @example(42482, True)
    def test_stopping_after_any_step_loses_nothing(self, seed, conflicts):
        document = generate.scenario(random.Random(seed), conflicts)
        outcomes = []
        for stop in range(len(World(document).assess().steps) + 1):
            world = World(document)
            for step in world.assess().steps[:stop]:
                world.take(step)
            world.apply()
            world.nova_update()
            outcomes.append((world.free(), [c for c in world.assess().capacity if c.real]))
        self.assertEqual([outcomes[0]] * len(outcomes), outcomes)

    def test_the_hosts_are_varied(self):
        actions, codes, hidden = set(), set(), 0
        for seed in range(200):
            world = World(generate.scenario(random.Random(seed), seed % 2))
            result = world.assess()
            actions.update(step.action for step in result.steps)
            codes.update(finding.code for finding in result.errors)
            world.apply()
            hidden += hides_a_lost_slice(world)
        self.assertEqual(
            {"restore", "fence", "undefine", "remove", "pin", "lift", "retire"},
            {action.value for action in actions},
        )
        self.assertGreaterEqual(len(codes), 10, codes)
        self.assertLess(hidden, 20)
