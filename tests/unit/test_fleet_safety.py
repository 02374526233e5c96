"""Each rule of a fleet's verify rejects a plan that all others let pass."""

from dataclasses import replace
from unittest import mock

import testtools

from nova_mig.model.channel import Mark, SliceHold, Wish
from nova_mig.model.cloud import Limits
from nova_mig.model.fleet_plan import (
    AwaitHost,
    AwaitOffer,
    Confirm,
    DeleteClass,
    DeleteProvider,
    Disable,
    Emptying,
    FleetPlan,
    Hold,
    Holding,
    Migrate,
    Request,
    SetLimit,
)
from nova_mig.rules.fleet.plan import verify
from tests.support import clouds, pools
from tests.support.pools import node, report
from tests.support.scenarios import CLASS_3G, CLASS_7G
from tests.unit.test_room import G7, HALF, HALVES, NONE, search

FIXED = frozenset()


def hosts(source=None, there=None):
    return source or node("a", report(HALVES, HALF)), there or node(
        "b", report(HALVES, HALF, FIXED)
    )


def spoilt():
    """Each is a cloud and a plan. The sound one moves a's server to b, for a whole card on a."""
    cloud, plan = pools.planned(
        pools.cloud_of(*hosts()), search(pools.cloud_of(*hosts()), G7).run(), G7
    )
    assert verify.verify(cloud, plan) == []
    (mover,) = cloud.movable.values()

    def asking(**more):
        return cloud, replace(plan, request=replace(plan.request, **more))

    def on(**more):
        return replace(cloud, nodes=hosts(**more)), plan

    def without(is_dropped):
        return cloud, replace(plan, steps=tuple(s for s in plan.steps if not is_dropped(s)))

    def alone(step, **more):
        return replace(cloud, **more), FleetPlan(Request(""), (step,))

    held = Wish(1, 1, clouds.NOW + 60, ((0, 0),), purpose=7)
    locked = replace(mover, server=replace(mover.server, locked=True))
    seven = clouds.flavor(ram=10**6, **{f"resources__{CLASS_7G}": 1})
    picky = clouds.flavor(trait__CUSTOM_X="required", **{f"resources__{CLASS_7G}": 1})
    small = asking(flavor=replace(seven, ram=1))[1]
    none, some = (Limits({CLASS_7G: 0}, {("p", CLASS_7G): ("row", limit)}) for limit in (0, 1))
    assert verify.verify(replace(cloud, limits=some), small) == []
    gone = [step for step in plan.steps if isinstance(step, Migrate | Confirm)]
    closed, empty = Disable("a", ""), AwaitHost("a", None, "empty")
    request = replace(plan.request, emptying=Emptying("a", None))
    assert verify.verify(cloud, FleetPlan(request, (closed, *gone, empty))) == []
    kept = [SliceHold(1, held.until, ((0, pools.PLAIN["3g.20gb"].id),), "bob")]
    own = Request("", purpose=1, holding=Holding("alice", 1, "physics", 63))
    hold = Hold("a", cloud.nodes[0].card_providers[0].card, tuple(HALF), 60)
    return [
        (cloud, FleetPlan(request, (*gone, empty))),
        (cloud, FleetPlan(request, (closed, empty))),
        alone(closed, nodes=hosts(node("a", report(HALVES, NONE), holds=kept))),
        alone(plan.steps[0], nodes=hosts(node("a", report(HALVES, NONE), holds=kept))),
        (cloud, FleetPlan(own, (hold,))),
        (replace(cloud, limits=none), small),
        asking(hosts=("a",)),
        asking(most_moves=0),
        asking(staying=(mover.server.uuid,)),
        asking(flavor=seven),
        asking(flavor=picky),
        (replace(cloud, aggregates=None), plan),
        (replace(cloud, movable={mover.server.uuid: locked}), plan),
        (
            replace(cloud, hypervisors=pools.cloud_of(*hosts(), zones={"b": "west"}).hypervisors),
            plan,
        ),
        on(source=node("a", report(HALVES, HALF), wish=held)),
        on(source=node("a", report(HALVES, HALVES))),
        without(lambda step: isinstance(step, Confirm)),
        without(lambda step: isinstance(step, AwaitOffer)),
        alone(
            plan.steps[0], nodes=hosts(node("a", report(HALVES, NONE, frozenset([Mark.ERRORS]))))
        ),
        alone(DeleteProvider("a", cloud.nodes[0].card_providers[0].uuid, True)),
        alone(DeleteClass(CLASS_3G), flavors=(), servers=()),
        alone(DeleteClass(CLASS_7G), flavors=(seven,), servers=()),
        alone(DeleteClass(CLASS_7G)),
        alone(SetLimit("p", CLASS_7G, 2, 1), limits=Limits({CLASS_7G: 2})),
        alone(SetLimit("p", CLASS_7G, 2, 3), limits=Limits({CLASS_7G: 2}, complete=False)),
    ]


class EachRule(testtools.TestCase):
    def test_each_spoilt_plan_is_rejected_and_needs_one_rule_for_that(self):
        needed = set()
        for number, (cloud, plan) in enumerate(spoilt()):
            rejecting = []
            for rule in verify._RULES:
                with mock.patch.object(verify, "_RULES", [rule]):
                    rejecting += [rule] * bool(verify.verify(cloud, plan))
            self.assertEqual(1, len(rejecting), (number, rejecting))
            needed.update(rejecting)
        self.assertEqual(set(verify._RULES), needed)
