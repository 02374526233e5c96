"""The plan's own check, against what a spoilt plan really does to the simulated world."""

import random
import threading
from collections import Counter
from dataclasses import replace
from unittest import mock

import testtools

from nova_mig.errors import Refused
from nova_mig.host.apply import Applier
from nova_mig.lab.gpu import InUse, NoRoom
from nova_mig.model.goals import NO_GOALS, BootGoals, Goals
from nova_mig.model.gpu import Vgpu
from nova_mig.model.host import Unchecked
from nova_mig.model.intents import Intents, Reslice
from nova_mig.model.layout import SlicePosition
from nova_mig.model.placement import Retired
from nova_mig.model.plan import Held, Plan
from nova_mig.model.step import Action, SliceOn, Step, WholeCard
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.plan import outcome, repair, safety
from tests.support import depth, hosts
from tests.support import scenarios as s
from tests.support.scenarios import (
    CLASS_1G,
    CLASS_2G,
    GPU,
    TYPE_1G,
    TYPE_2G,
    TYPE_3G,
    VF0,
    VF1,
    VF2,
    VF3,
    VF4,
)
from tests.support.site import WorldSite
from tests.support.world import NOW, World, read_config
from tests.unit.test_properties import boot_everything, busy_vfs, holdings, may_scatter


def possible_steps(result):
    """Whatever a planner could get wrong, each in the form that a right one would have."""
    for offer in result.view.offers:
        yield Step(Action.FENCE, offer.provider, "")
        yield Step(Action.LIFT, offer.provider, "")
        yield Step(Action.RETIRE, offer.provider, "", needs_settle=True)
    for mdev in result.host.mdevs:
        yield Step(Action.REMOVE if mdev.active else Action.UNDEFINE, mdev, "", needs_settle=True)
    for vf in result.view.vfs.values():
        if vf.type and vf.available is not None:
            mdev = repair.as_nova_stores(result.view, vf, s.mdev_id(999), vf.type)
            yield Step(Action.PIN, mdev, "", needs_settle=True)
    for gpu in result.host.gpus:
        for piece in gpu.hardware.slices:
            yield Step(Action.DESTROY, SliceOn(gpu.address, piece.place), "", needs_settle=True)
        yield Step(Action.ENABLE_VFS, WholeCard(gpu.address), "")


def spoil(rng, result):
    steps, how = list(result.steps), rng.choice(["drop", "add", "move"])
    if how == "add" or not steps:
        steps.insert(rng.randint(0, len(steps)), rng.choice(list(possible_steps(result))))
    elif how == "drop":
        del steps[rng.randrange(len(steps))]
    else:
        steps.insert(rng.randrange(len(steps)), steps.pop(rng.randrange(len(steps))))
    return replace(result.plan, steps=tuple(steps))


def false_offers(world):
    """By class, what is on offer beyond what can boot. Without mdevs, the empty VFs on offer."""
    if not world.whole - {None}:
        return Counter(world.free()) - Counter(boot_everything(world))
    offered = (vf for vf in world.assess().view.vfs.values() if vf.passthrough)
    empty = [vf.address for vf in offered if vf.address not in world.machine.vgpus]
    return Counter(empty if world.free() else [])


def damage(world, steps):
    """What the steps do that no plan may, and what they leave. None if they cannot be taken."""
    busy = busy_vfs(world) | {vf for domain in world.domains for vf in domain.devices}
    for step in steps:
        before, offer = holdings(world, busy), world.offers.get(step.vf)
        exposed = offer and offer.free and step.vf not in busy
        if exposed and step.action in (Action.REMOVE, Action.RETIRE):
            return Counter([f"a claim can land as it would {step.deed}"])
        try:
            world.take(step)
        except (AssertionError, InUse):
            return Counter([f"a guest is in the way as it would {step.deed}"])
        except (OSError, KeyError, IndexError, NoRoom):
            return None
        if not before <= holdings(world, busy):
            return Counter([f"a server loses something as it would {step.deed}"])
    named = {name for domain in world.domains for name in (*domain.mdevs, *domain.devices)}
    working = {name for name, vgpu in world.machine.vgpus.items() if vgpu.can_start}
    left = Counter(named - working) + Counter(
        {("now", k): n for k, n in false_offers(world).items()}
    )
    if world.intents.drains:  # Nova offers a drained time-sliced card again, whatever the plan.
        return left
    world.nova_update()
    return left + Counter({("later", k): n for k, n in false_offers(world).items()})


class SpoiltPlans(testtools.TestCase):
    def test_each_that_does_harm_is_rejected(self):
        caught = Counter()
        for seed in range(depth.size(quick=60, usual=300, slow=6000)):
            rng, world = random.Random(seed), hosts.of_any_kind(seed)
            result = world.assess()
            self.assertEqual((), result.plan.violations, seed)
            # What the driver does not tell, no check can know. The next plan would mend it.
            if result.plan.held or may_scatter(world):
                continue
            unavoidable = damage(world, result.steps)
            for _ in range(4 if unavoidable is not None else 0):
                spoilt = spoil(rng, result)
                done = damage(hosts.of_any_kind(seed), spoilt.steps)
                if done is not None and (worse := done - unavoidable):
                    found = safety.verify(result, NO_GOALS, spoilt)
                    changed = set(spoilt.steps) ^ set(result.steps)
                    self.assertTrue(found, (seed, worse, list(map(str, changed))))
                    caught[hosts.KINDS[seed % len(hosts.KINDS)].__name__] += 1
        self.assertEqual({kind.__name__ for kind in hosts.KINDS}, set(caught))


def offer(result, vf):
    return next(o.provider for o in result.view.offers if o.provider.vf == vf)


def fence(vf):
    return lambda result: Step(Action.FENCE, offer(result, vf), "")


def change(action, vf, **more):
    return lambda result: Step(action, result.view.vfs[vf].mdevs[0], "", needs_settle=True, **more)


def pin(vf, kind):
    return lambda result: Step(
        Action.PIN, Vgpu(s.mdev_id(99), result.view.vfs[vf].address, kind, True, False, False), ""
    )


def destroy(result):
    gpu = result.host.gpus[0]
    return Step(
        Action.DESTROY, SliceOn(gpu.address, gpu.hardware.slices[0].place), "", needs_settle=True
    )


def delete_too_soon(result):
    return Step(Action.DELETE, Retired("r", "r", result.view.vfs[VF0].address, NOW, False, ()), "")


def retire(result):
    return Step(Action.RETIRE, offer(result, VF0), "", needs_settle=True)


def excluding(world):
    world.excluded = (VF0,)
    return world.observe()


def without_libvirt(world):
    return replace(world.observe(), domains=None, unchecked=(Unchecked("libvirt", "down"),))


def in_doubt(world):
    world.started_at, world.started_with = NOW, read_config(s.conf({TYPE_1G: [VF0]}))
    return world.observe()


def being_emptied(world):
    result = world.assess()
    now = tuple(piece.place for piece in result.host.gpus[0].hardware.slices)
    return replace(result.host, intents=Intents((Reslice(GPU, (), now),)))


def being_filled(world):
    return replace(world.observe(), intents=Intents((Reslice(GPU, (WHOLE,), ()),)))


WHOLE = SlicePosition(0, "7g.40gb", 0, 8)
UNREPORTED = {"mapping": "[pci]\n" + s.device_spec([VF0]), "providers": []}
ONE_SLICE = [s.gpu(s.SEVEN[:1])]
STOPPED = [s.server(1, "stopped", [VF0], [1])]
TWICE = [s.mdev(1, VF0, TYPE_1G, defined=True), s.mdev(1, VF4, TYPE_1G, defined=True, active=False)]
# For each rule a host, how it is observed, and a plan that breaks that rule and no other.
CASES = {
    "_takes_nothing_busy": (s.pinned(servers=STOPPED), None, [fence(VF0)]),
    "_fences_first": (
        s.host({TYPE_1G: [VF0]}, {CLASS_1G: [VF0]}, ONE_SLICE, mdevs=[s.mdev(1, VF0, TYPE_1G)]),
        None,
        [change(Action.REMOVE, VF0)],
    ),
    "_writes_only_differences": (
        s.pinned(),
        None,
        [lambda r: Step(Action.LIFT, offer(r, VF0), "")],
    ),
    "_retires_with_care": (s.pinned(), None, [delete_too_soon]),
    "_touches_only_ours": (
        s.host({TYPE_1G: [VF0]}, {CLASS_1G: [VF0]}, []),
        excluding,
        [fence(VF0)],
    ),
    "_rests_on_what_was_seen": (s.pinned(), without_libvirt, [fence(VF0)]),
    "_is_known": (s.pinned(), None, [lambda r: Step(Action.ANNOUNCE, offer(r, VF0), "")]),
    "_rests_on_novas_mapping": (s.pinned(), in_doubt, [fence(VF0)]),
    "_stays_under_the_cap": (
        s.host(s.conf({TYPE_1G: [VF0, VF1]}, {TYPE_1G: 1}), {}),
        None,
        [pin(VF0, TYPE_1G), pin(VF1, TYPE_1G)],
    ),
    "_can_be_taken_and_cut_short": (
        s.host({TYPE_1G: [VF0]}, {}, mdevs=[s.mdev(1, VF4, TYPE_1G, defined=True)]),
        None,
        [change(Action.REMOVE, VF4)],
    ),
    "_was_asked_for": (s.host({TYPE_1G: [VF0]}, {}), None, [destroy]),
    "_leaves_room_for_servers": (
        s.host(
            {TYPE_1G: [VF0, VF1]},
            {CLASS_1G: [VF0]},
            ONE_SLICE,
            servers=[s.server(1, "building", [VF0])],
        ),
        None,
        [pin(VF1, TYPE_1G)],
    ),
    "_slices_no_room_that_servers_wait_for": (
        s.host(
            {TYPE_1G: [VF0]},
            {CLASS_1G: [VF0]},
            [s.gpu([])],
            servers=[s.server(1, "building", [VF0])],
        ),
        being_filled,
        [lambda result: Step(Action.CREATE, SliceOn(result.host.gpus[0].address, WHOLE), "")],
    ),
    "_leaves_no_false_offer": (s.pinned(providers={**s.PUBLISHED, CLASS_2G: [VF2, VF4]}), None, []),
    "_keeps_an_offer_that_cannot_be_fenced": (
        s.without_mdevs({VF0: TYPE_1G}, {TYPE_1G: [VF0]}, card=ONE_SLICE[0], **UNREPORTED),
        being_emptied,
        [change(Action.REMOVE, VF0), destroy],
    ),
    "_leaves_nova_nothing_false_to_count": (
        s.host({TYPE_3G: [VF3]}, {}, ONE_SLICE, mdevs=[s.mdev(1, VF3, TYPE_3G, backed=False)]),
        None,
        [],
    ),
    "_leaves_no_slice_to_be_counted_twice": (
        s.host({TYPE_1G: [VF0, VF1]}, {}, ONE_SLICE),
        None,
        [],
    ),
    "_loses_no_place": (s.pinned(), None, [fence(VF0)]),
    "_keeps_labelled_places": (
        s.host(
            {TYPE_1G: [VF0, VF1]},
            [{"class": CLASS_1G, "vfs": [VF1], "reserved": 1, "traits": ["CUSTOM_GOLD"]}],
            ONE_SLICE,
        ),
        None,
        [pin(VF0, TYPE_1G)],
    ),
    "_loses_no_definition": (
        s.host({TYPE_1G: [VF0]}, {}, ONE_SLICE, mdevs=TWICE),
        None,
        [change(Action.UNDEFINE, VF4)],
    ),
    "_brings_back_servers_vgpus": (
        s.host({TYPE_1G: [VF0]}, {CLASS_1G: [VF0]}, ONE_SLICE, servers=STOPPED),
        None,
        [],
    ),
}


class EachRule(testtools.TestCase):
    def test_each_rejects_a_plan_that_all_others_let_pass(self):
        for rules in (safety.STEP_RULES, outcome.RULES):
            for rule, number in list(rules.items()):
                document, look, steps = CASES[rule.__name__]
                result = assess((look or World.observe)(World(document)))
                plan = Plan(tuple(step(result) for step in steps))
                found = safety.verify(result, NO_GOALS, plan)
                self.assertEqual({number}, {v.rule for v in found}, (rule.__name__, found))
                with mock.patch.dict(rules):
                    del rules[rule]
                    self.assertEqual([], safety.verify(result, NO_GOALS, plan), rule.__name__)

    def test_every_rule_of_the_design_is_there(self):
        rules = {**safety.STEP_RULES, **outcome.RULES}
        self.assertEqual(set(range(1, 12)), set(rules.values()))
        self.assertEqual(set(CASES), {rule.__name__ for rule in rules})

    def test_a_held_step_excuses_only_what_was_wrong_before(self):
        result = World(s.pinned(providers={**s.PUBLISHED, CLASS_2G: [VF2, VF4]})).assess()
        held = (Held(fence(VF4)(result), "a policy"),)
        self.assertEqual([], safety.verify(result, NO_GOALS, Plan((), held)))
        (found,) = safety.verify(result, NO_GOALS, Plan((fence(VF0)(result),), held))
        self.assertIn(f"{VF0} would stay fenced", found.what)

    def test_a_layout_whose_plan_is_unsafe_is_not_stored(self):
        def fails_once_asked(ledger):
            return [(GPU, "it is spoilt")] if ledger.state.host.intents.reslices else []

        def intend(result):
            return being_emptied(world).intents

        world = World(s.pinned())
        with mock.patch.dict(outcome.RULES, {fails_once_asked: 10}):
            applier = Applier(WorldSite(world), threading.Event())
            self.assertIn("spoilt", str(self.assertRaises(Refused, applier.run, intend)))
            self.assertEqual([], applier.run(intend, must_store=False).taken)
        self.assertEqual(Intents(), world.intents)

    def test_a_pin_that_takes_the_slice_behind_another_offer(self):
        result = World(s.host({TYPE_1G: [VF0, VF1]}, {CLASS_1G: [VF0]}, ONE_SLICE)).assess()
        plan = Plan((pin(VF1, TYPE_1G)(result), fence(VF0)(result)))
        self.assertEqual([2], [found.rule for found in safety.verify(result, NO_GOALS, plan)])

    def assert_needs_its_pin(self, document, vf):
        result = World(document).assess()
        self.assertEqual((), result.plan.violations)
        rest = tuple(step for step in result.steps if (step.action, step.vf) != (Action.PIN, vf))
        (found,) = safety.verify(result, NO_GOALS, Plan(rest))
        self.assertIn("empty VFs", found.what)

    def test_a_free_slice_under_max_instances(self):
        self.assert_needs_its_pin(
            s.host(s.conf({TYPE_1G: [VF0, VF1]}, {TYPE_1G: 2}), {}, ONE_SLICE), VF0
        )

    def test_a_free_slice_beside_another_that_is_kept_for_a_server(self):
        building = [s.server(1, "building", [VF2])]
        self.assert_needs_its_pin(
            s.host(
                {TYPE_1G: [VF0, VF1], TYPE_2G: [VF2]},
                {CLASS_1G: [VF2]},
                [s.gpu(["2g.10gb@0", "1g.5gb@6"])],
                servers=building,
            ),
            VF0,
        )

    def test_two_sizes_that_could_each_have_the_card(self):
        mapping = {s.A40_2Q: [VF0], s.A40_4Q: [VF1]}
        self.assert_needs_its_pin(s.host(mapping, {}, [s.gpu([], card="a40")]), VF0)

    def test_turning_on_vfs_after_a_vgpu_was_made(self):
        result = World(s.host({s.A40_2Q: [VF0]}, {}, [s.gpu([], card="a40")])).assess()
        turn_on = Step(Action.ENABLE_VFS, WholeCard(result.host.gpus[0].address), "")
        found = safety.verify(result, NO_GOALS, Plan((*result.steps, turn_on)))
        self.assertEqual([1], [violation.rule for violation in found])


class Enforced(testtools.TestCase):
    def test_a_planner_that_forgets_its_fences_changes_nothing_but_what_servers_need(self):
        document = s.broken()
        document["servers"].append(s.server(2, "stopped", [s.vf(0, s.GPU2)], [3]))
        document["gpus"].append(s.gpu(s.SEVEN[:1], s.GPU2))
        document["providers"].append({"class": CLASS_1G, "vfs": [s.vf(0, s.GPU2)]})
        document["nova_conf"] = s.conf(
            {TYPE_1G: [VF0, VF1, s.vf(0, s.GPU2)], TYPE_2G: [VF2], TYPE_3G: [VF3]}
        )
        for goals in (NO_GOALS, Goals(boot=BootGoals())):
            world = World(document)
            with mock.patch.object(repair, "_fences", lambda *given: ()):
                list(map(world.take, assess(world.observe(), goals).steps))
                result = assess(world.observe(), goals)
            self.assertEqual(set(map(s.mdev_id, (1, 2, 3))), set(world.machine.vgpus))
            self.assertEqual(
                ((), "plan-unsafe", GPU),
                (result.steps, result.findings[0].code, result.findings[0].subject),
            )
            self.assertEqual([], [found for found in result.findings if found.automatic])
