"""make-room's search, and where a server can go."""

import itertools
import random
from collections import Counter
from dataclasses import replace

from nova_mig.model.channel import Mark, Wish
from nova_mig.model.cloud import Aggregate, ServerGroup
from nova_mig.model.fleet_plan import Request
from nova_mig.model.placement import Inventory
from nova_mig.rules.fleet.audit import explain, specs
from nova_mig.rules.fleet.plan import cards, destinations, room, verify
from nova_mig.rules.slices import solver
from tests.support import clouds, depth, pools
from tests.support import scenarios as s
from tests.support.clouds import NOW
from tests.support.pools import at, node, report
from tests.support.rules import RuleTest
from tests.support.scenarios import CLASS_3G, CLASS_7G

G2, G3, G7 = "2g.10gb", "3g.20gb", "7g.40gb"
NONE, WHOLE, HALVES = at(), at("7g.40gb@0"), at("3g.20gb@0", "3g.20gb@4")
HALF = at("3g.20gb@4")
_NEXT_BRANCH = {(570, 570), (570, 580), (580, 580)}


def search(cloud, name, number=1, lookup=pools.lookup, purpose=0, **more):
    pool = cards.gather(cloud, Request("", purpose=purpose)).cards
    return room.Search(cloud, pool, room.Need(number, name, **more), lookup)


class SmallFleet:
    """Random hosts in zones, whose servers are in groups; and brute force over them."""

    GROUPS = (
        *[None] * 8,
        *[ServerGroup("apart", "anti-affinity", 1, ())] * 3,
        *[ServerGroup("pairs", "anti-affinity", 2, ())] * 2,
        ServerGroup("together", "affinity", 1, ()),
        ServerGroup("soft", "soft-anti-affinity", 1, ()),
    )

    def __init__(self, rng):
        def host(name):
            driver = (rng.choice([580] * 7 + [570]),)
            marks = (frozenset([Mark.ACCEPTS] * (rng.random() < 0.85)) for _ in range(2))
            told = [pools.random_report(rng, 0.65, marks=each, driver=driver) for each in marks]
            return node(name, *told[: rng.randint(1, 2)], room=rng.choice([0, 1, 9, 9]))

        nodes = [host(f"h{n}") for n in range(rng.randint(2, 4))]
        self.zones = {each.name: rng.choice("aaab") for each in nodes}
        self.groups = {p.uuid: rng.choice(self.GROUPS) for each in nodes for p in each.vfs}
        self.cloud = pools.cloud_of(*nodes, zones=self.zones)
        self.pool = cards.gather(self.cloud).cards

    def lookup(self, host, provider):
        group = self.groups[provider.uuid]
        others = (k for k, g in self.groups.items() if g == group and k != provider.uuid)
        mover = pools.mover(host, provider, group=group and group.uuid)
        return [replace(mover, group=group, fellows=tuple(key.split()[0] for key in others))]

    def _may_go(self, source, group, card, claimed):
        arrivals = [g for other, _, g in claimed if other.node is card.node and g != "no server"]
        there = [g for key, g in self.groups.items() if key.split()[0] == card.node.name]
        policy = group and group.policy
        return not (
            card.node is source.node
            or self.zones[card.node.name] != self.zones[source.node.name]
            or (source.report.driver[0], card.report.driver[0]) not in _NEXT_BRANCH
            or len(arrivals) >= card.node.inventories[0].free
            or policy == "affinity"
            or (
                policy == "anti-affinity"
                and (arrivals + there).count(group) >= group.most_on_a_host
            )
        )

    def _can_settle(self, leaving, claimed):
        """Every way to put each server in idle space on another host."""
        if not leaving:
            return True
        (source, left), *rest = leaving
        (holder,) = (holder for holder in source.report.holders if holder.start == left.start)
        group = self.groups[f"{source.node.name} {holder.vf(source.address)}"]
        for card in (card for card in self.pool if self._may_go(source, group, card, claimed)):
            taken = solver.mask(card.report.busy) | solver.mask(
                p for c, p, _ in claimed if c is card
            )
            for place in pools.PLAIN[left.profile].places:
                fits = not place.mask & taken and (card.can_change or place in card.report.slices)
                if fits and self._can_settle(rest, [*claimed, (card, place, group)]):
                    return True
        return False

    def fewest_moves(self, name, number):
        spots = [
            (card, place)
            for card in self.pool
            for place in pools.PLAIN[name].places
            if card.can_change or place in card.report.slices
        ]
        ways = [
            (chosen, {(c, b) for c, p in chosen for b in c.report.busy if b.mask & p.mask})
            for chosen in itertools.combinations(spots, number)
        ]
        for chosen, leaving in sorted(ways, key=lambda way: len(way[1])):
            claimed = [(*spot, "no server") for spot in chosen]
            has_a_chance = all(self._can_settle([each], claimed) for each in leaving)
            if has_a_chance and self._can_settle(list(leaving), claimed):
                return len(leaving)
        return None


class MakingRoom(RuleTest):
    def test_it_moves_as_few_servers_as_brute_force_and_verify_agrees(self):
        outcomes, changed = Counter(), Counter()
        for seed in range(depth.size(quick=150, usual=500, slow=5000)):
            rng = random.Random(seed)
            fleet, name, number = SmallFleet(rng), rng.choice([G2, G3, G7, G7]), rng.randint(1, 2)
            found = search(fleet.cloud, name, number, fleet.lookup).run()
            least = fleet.fewest_moves(name, number)
            self.assertEqual(least, found and len(found.moves), seed)
            outcomes[least] += 1
            for what, other in (
                ("groups", search(fleet.cloud, name, number)),
                ("zones", search(pools.cloud_of(*fleet.cloud.nodes), name, number, fleet.lookup)),
            ):
                changed[what] += least != ((way := other.run()) and len(way.moves))
            if found:
                afters = [found.after(each) for each in found.wanted]
                free = sum(p.profile == name for slices, busy in afters for p in slices - busy)
                self.assertGreaterEqual(free, number, seed)
                self.assertEqual([], verify.verify(*pools.planned(fleet.cloud, found, name)), seed)
        self.assertLessEqual({None, 0, 1, 2}, set(outcomes))
        self.assertEqual({"groups", "zones"}, set(+changed))

    def test_a_way_that_moves_hundreds_of_servers_is_refused(self):
        seven = at(*(f"1g.5gb@{start}" for start in range(7)))
        full = [node(f"a{n}", report(seven, seven)) for n in range(200)]
        empty = [node(f"b{n}", report(seven, NONE, frozenset())) for n in range(200)]
        cloud = pools.cloud_of(*full, *empty)
        self.assertEqual(98, len(search(cloud, G7, 14).run().moves))
        too_many = search(cloud, G7, 200)
        self.assertEqual((None, True), (too_many.run(), too_many.was_cut_short))

    def test_cards_whose_servers_have_nowhere_to_go_do_not_use_up_the_search(self):
        rng = random.Random(0)
        told = [[pools.random_report(rng, 0.9) for _ in range(4)] for _ in range(250)]
        cloud = pools.cloud_of(*(node(f"h{n}", *each) for n, each in enumerate(told)))
        idle = sum(not card.busy for each in told for card in each)
        looking = search(cloud, G7, idle + 8)
        self.assertEqual((8, False), (len(looking.run().moves), looking.was_cut_short))

    def test_a_free_slice_beats_idle_space_and_anothers_hold_is_left(self):
        held = Wish(1, 1, NOW + 60, ((0, 0),), purpose=7)
        empty, whole = node("a", report(HALVES, NONE)), node("b", report(WHOLE, NONE), wish=held)
        for purpose, host in ((7, "b"), (8, "a")):
            (card,) = search(pools.cloud_of(empty, whole), G7, purpose=purpose).run().targets
            self.assertEqual(host, card.node.name)

    def test_no_server_goes_to_a_host_with_errors_or_another_type_of_its_class(self):
        broken = frozenset([Mark.ERRORS])
        source, usual = node("a", report(HALVES, HALF)), report(HALVES, HALF, frozenset())
        other_type = frozenset(replace(offer, type="nvidia-1") for offer in pools.MAPPED_ONCE)
        for told, works in (
            ([usual], True),
            ([report(HALVES, HALF, broken)], False),
            ([usual, report(HALVES, NONE, frozenset(), offers=other_type)], False),
        ):
            self.assertEqual(
                works, bool(search(pools.cloud_of(source, node("b", *told)), G7).run())
            )
        self.assertIsNone(search(pools.cloud_of(node("a", report(WHOLE, NONE, broken))), G7).run())

    def test_a_flavors_traits_count_before_its_slice_is_there(self):
        gold = clouds.provider(s.vf(13, clouds.CARDS[0]), CLASS_7G, traits=["CUSTOM_GOLD"])
        plain = node("a", report(HALVES, NONE))
        hosts = plain, replace(plain, traits=("CUSTOM_GOLD",)), replace(plain, vfs=(gold,))
        for suffix, trait, value, able in (
            ("", "CUSTOM_GOLD", "required", [False, True, True]),
            ("", "CUSTOM_GOLD", "forbidden", [True, False, False]),
            ("1", "CUSTOM_GOLD", "required", [False, False, True]),
            ("1", "CUSTOM_NOVA_MIG_PROFILE_7G_40GB", "required", [True, True, False]),
            ("1", "CUSTOM_NOVA_MIG_PROFILE_3G_20GB", "required", [False, False, False]),
        ):
            asked = {f"resources{suffix}__{CLASS_7G}": 1, f"trait{suffix}__{trait}": value}
            need = {"resource_class": CLASS_7G, "flavor": clouds.flavor(**asked)}
            found = [bool(search(pools.cloud_of(host), None, **need).run()) for host in hosts]
            self.assertEqual(able, found, asked)


class Destinations(RuleTest):
    LIVE = frozenset([Mark.MIGRATES_LIVE])

    def host(self, name, told=None, **more):
        offer = clouds.provider(s.vf(0, clouds.CARDS[0]), CLASS_3G, **more)
        return replace(node(name, told) if told else clouds.node(name), vfs=(offer,))

    def judge(self, there, flavor=None, driver=(570, 65), aggregates=(), **more):
        source = self.host("a", report(HALVES, at("3g.20gb@0"), self.LIVE, driver), used=1)
        cloud = replace(pools.cloud_of(source, there), aggregates=aggregates)
        mover = replace(pools.mover(source, source.vfs[0], flavor), **more)
        (found,) = destinations.of(cloud, source, mover)
        return found

    def usual(self, driver=(570, 65), marks=LIVE, **more):
        return self.host("b", report(HALVES, NONE, marks, driver), **more)

    def test_each_host_has_its_reason(self):
        for there, words in (
            (self.usual(used=1), "too few"),
            (self.host("b"), "not report"),
            (self.usual(marks=frozenset([Mark.VFIO])), "mdevs"),
            (replace(self.usual(), inventories=()), "VCPU"),
        ):
            self.assertEqual((False, True), ((it := self.judge(there)).cold, words in it.why), it)
        self.assertIn("Placement", self.judge(self.usual(), hosts_with_room=frozenset("a")).why)

    def test_live_needs_equal_drivers_and_cold_takes_the_next_branch_with_a_warning(self):
        for here, there, expected, words in (
            ((570, 65), (570, 65), (True, True), ""),
            ((570, 65), (570, 70), (True, False), "is not 570.65"),
            ((570, 65), (570, 1), (True, False), "is not 570.65"),
            ((570, 65), (580, 1), (True, False), "may lose its GPU"),
            ((535, 65), (580, 1), (True, False), "may lose its GPU"),
            ((550, 65), (580, 1), (False, False), "takes no guest of the branch 550"),
            ((570, 65), (550, 1), (False, False), "takes no guest of the branch 570"),
        ):
            found = self.judge(self.usual(there), driver=here)
            self.assertEqual(
                (expected, True), ((found.cold, found.live), words in found.why), found
            )
        self.assertFalse(self.judge(self.usual(marks=frozenset())).live)

    def test_a_flavor_with_another_device_stays(self):
        for spec in ({"pci_passthrough__alias": "nvme:1"}, {"accel__device_profile": "fpga"}):
            flavor = clouds.flavor(**{f"resources__{CLASS_3G}": 1}, **spec)
            self.assertIn("another device", self.judge(self.usual(), flavor).why)

    def test_aggregates_bind_unless_its_own_host_breaks_them_too(self):
        flavor = clouds.flavor(aggregate_instance_extra_specs__tier="<or> gold <or> silver")
        for hosts, metadata, works in (
            ("ab", ("tier", "bronze, gold"), True),
            ("a", ("tier", "gold"), False),
            ("", ("tier", "gold"), True),
            ("b", ("trait:CUSTOM_LICENSED", "required"), False),
            ("ab", ("trait:CUSTOM_LICENSED", "required"), True),
            ("a", ("filter_tenant_id", "p"), False),
            ("b", ("filter_tenant_id", "q"), False),
            ("b", ("filter_tenant_id", "q,p"), True),
        ):
            found = self.judge(
                self.usual(), flavor, aggregates=[Aggregate("", "", hosts, [metadata])]
            )
            self.assertEqual(works, found.cold, (hosts, metadata))


class Pinning(RuleTest):
    def flavor(self, policy="dedicated", **more):
        made = clouds.flavor(ram=1, hw__cpu_policy=policy, **{f"resources__{CLASS_7G}": 1}, **more)
        return replace(made, vcpus=8)

    def test_what_each_policy_asks_for(self):
        for flavor, cpus in (
            (self.flavor(), {"PCPU": 8}),
            (self.flavor(hw__emulator_threads_policy="isolate"), {"PCPU": 9}),
            (self.flavor("mixed", hw__cpu_dedicated_mask="0-3,^2,7"), {"PCPU": 4, "VCPU": 4}),
            (self.flavor("mixed", hw__cpu_realtime_mask="^0-1"), {"PCPU": 6, "VCPU": 2}),
        ):
            self.assertEqual({**cpus, "MEMORY_MB": 1}, specs.on_the_root(flavor))

    def test_vcpu_counts_only_on_a_host_without_pcpu(self):
        offer = clouds.provider(s.vf(13, clouds.CARDS[0]), CLASS_7G)
        older = replace(node("a", report(WHOLE, NONE)), vfs=(offer,))
        newer = replace(older, inventories=(*older.inventories, Inventory("PCPU", 8, 1, None)))
        for host, fits in ((older, 1), (newer, 0)):
            cloud, flavor = pools.cloud_of(host), self.flavor()
            stages = {stage.name: stage for stage in explain.stages(cloud, flavor, {})}
            self.assertEqual(
                (fits, fits), (stages["PCPU"].fits, "fallback" in stages["PCPU"].detail)
            )
            found = search(cloud, None, resource_class=CLASS_7G, flavor=flavor).run()
            self.assertEqual(fits, bool(found))
