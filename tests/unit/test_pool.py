"""Reports and wishes, and what balance and usage make of them."""

import json
import random
from dataclasses import replace
from pathlib import Path

import fixtures

from nova_mig.errors import BadInput
from nova_mig.model.channel import Answer, CardProvider, Mark, Wish
from nova_mig.model.goals import Goals, LayoutGoals
from nova_mig.model.intents import Drain
from nova_mig.model.layout import Declared
from nova_mig.rules.channel import numbers, traits
from nova_mig.rules.fleet.audit import survey
from nova_mig.rules.fleet.plan import balance, demand
from nova_mig.rules.host import describe
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.layouts import declarations, wishes
from nova_mig.rules.slices import notation
from tests.bench import balance as replay
from tests.bench import trace
from tests.support import clouds, depth, hosts, pools
from tests.support import scenarios as s
from tests.support.clouds import NOW
from tests.support.pools import at, node, pool_of, report
from tests.support.rules import RuleTest
from tests.support.scenarios import CLASS_3G, GPU
from tests.support.site import WorldSite
from tests.support.world import World

G1, G2, G3, G7 = "1g.5gb", "2g.10gb", "3g.20gb", "7g.40gb"
NONE, WHOLE, HALVES = at(), at("7g.40gb@0"), at("3g.20gb@0", "3g.20gb@4")
ACCEPTING = Goals(layouts=LayoutGoals(accepts_wishes=True))


class Reports(RuleTest):
    def test_every_kind_of_card_comes_through_its_traits(self):
        for seed in range(depth.size(quick=25, usual=100, slow=1000)):
            for told in describe.cards(hosts.of_any_kind(seed).assess()).values():
                heard = traits.decode(traits.encode(told))
                same = {"model": told.model, "profiles": told.profiles}
                self.assertEqual(told, replace(heard, **same), seed)
                self.assertEqual(set(told.profiles), set(heard.profiles))

    def test_version_1(self):
        """The sample stands for what a released version wrote. Never regenerate it."""
        fields = json.loads((Path(__file__).parents[1] / "data/report-1.json").read_text())
        provider = CardProvider(**{**fields, "traits": tuple(fields["traits"])})
        heard, wish = traits.decode(provider.traits), numbers.wish_of(provider, NOW)
        self.assertEqual(
            (HALVES, at("3g.20gb@4"), (580, 65)), (heard.slices, heard.busy, heard.driver)
        )
        self.assertEqual(
            (((0, 0),), Answer.WAITING), (wish.slices, numbers.ANSWER.to(provider, wish.id))
        )

    def audit(self, *nodes):
        return survey.survey(clouds.cloud_of(*nodes), {}, [], 300)

    def test_the_audit_has_real_capacity_and_what_the_agent_says(self):
        marks = frozenset([Mark.ERRORS, Mark.LAYOUT_PENDING])
        result = self.audit(node("a", report(HALVES, NONE, marks)))
        self.assertEqual(
            [(CLASS_3G, 2)], [(c.resource_class, c.real) for c in survey.add_up(result.cards)]
        )
        self.assertEqual(["host-errors", "layout-pending"], [f.code for _, f in result.findings])

    def test_more_on_offer_than_was_reported_is_not_clean(self):
        host = node("a", report(at("3g.20gb@0"), NONE))
        for number, codes in ((1, []), (2, ["capacity-unconfirmed"])):
            vfs = [clouds.provider(s.vf(n, clouds.CARDS[0]), CLASS_3G) for n in range(number)]
            found = self.audit(replace(host, vfs=tuple(vfs))).findings
            self.assertEqual(codes, [finding.code for _, finding in found])

    def test_a_silent_odd_or_newer_report_is_unchecked_and_unused(self):
        good = node("a", report(HALVES, NONE))
        (provider,), prefix = good.card_providers, traits.PREFIX
        later = tuple(name.replace("VERSION_1", "VERSION_2") for name in provider.traits)
        for spoilt, words in (
            (
                pools.card_provider("a", GPU, report(HALVES, NONE), heard_at=NOW - 1000),
                "minutes ago",
            ),
            (pools.card_provider("a", GPU, report(HALVES, NONE), heard_at=NOW + 9000), "clock"),
            (replace(provider, traits=later), "newer"),
            (replace(provider, traits=(*provider.traits, f"{prefix}SLICE_X")), "malformed"),
            (replace(provider, traits=(*provider.traits, f"{prefix}SLICE_0_OF_19")), "do not fit"),
            (replace(provider, traits=()), "no version"),
        ):
            host = replace(good, card_providers=(spoilt,))
            self.assertIn(words, self.audit(host).unchecked[0].reason)
            self.assertEqual([], pool_of(host))


class Wishes(RuleTest):
    def wishing(self, world, wanted, purpose=1, **more):
        """Returns the judge of a host that has this wish."""
        key = wishes.fingerprint(world.assess().view.cards[GPU])
        slices = tuple((place.start, place.profile_id) for place in wanted)
        wish = replace(Wish(1, key, NOW + 60, slices, purpose), **more)
        self.provider = pools.card_provider(s.HOST, GPU, report(NONE, NONE), wish)
        return lambda host, goals=ACCEPTING: assess(
            replace(host, tree=replace(host.tree, posts=(self.provider,))), goals
        )

    def carry_out(self, world, judge):
        outcome = WorldSite(world).run(judge, lambda r: declarations.intend(r, r.goals.layouts))
        (verdict,) = declarations.wish_verdicts(outcome.after, ACCEPTING.layouts)
        return verdict.answer, notation.spell(
            p.place for p in world.observe().gpus[0].hardware.slices
        )

    def test_idle_space_is_resliced_and_awaited_space_is_emptied(self):
        for wanted, purpose, expected in (
            (at("4g.20gb@0"), 1, (Answer.DONE, "4g.20gb 3g.20gb")),
            (WHOLE, 1, (Answer.WAITING, "3g.20gb")),
            (WHOLE, 0, (Answer.DONE, "3g.20gb 2g.10gb 1g.5gb:2")),
        ):
            world = World(s.mapped_once())
            self.assertEqual(expected, self.carry_out(world, self.wishing(world, wanted, purpose)))

    def test_each_that_is_ignored_is_named_and_changes_nothing(self):
        four, declared = at("4g.20gb@0"), (Declared("x", None),)
        for answer, document, more, goals in (
            (Answer.NOT_ACCEPTED, s.mapped_once(), {}, LayoutGoals()),
            (Answer.DECLARED, s.mapped_once(), {}, LayoutGoals(declared, accepts_wishes=True)),
            (Answer.DRAINED, s.mapped_once(), {}, None),
            (Answer.OTHER_CARD, s.mapped_once(), {"card": 5}, None),
            (Answer.EXPIRED, s.mapped_once(), {"until": NOW - 90}, None),
            (Answer.MALFORMED, s.mapped_once(), {"slices": ((1, 5),)}, None),
            (Answer.MALFORMED, s.mapped_once(), {"until": NOW * 2}, None),
            (Answer.NEWER, s.mapped_once(), {}, None),
            (Answer.UNOFFERED, s.pinned(), {}, None),
            (Answer.FIXED, s.without_mdevs(), {}, None),
        ):
            world = World(document)
            if answer is Answer.DRAINED:
                world.intents = world.intents.with_(GPU, Drain(GPU, ()))
            judge = self.wishing(world, four, **more)
            self.provider.numbers["CUSTOM_NOVA_MIG_WISH"] += answer is Answer.NEWER
            result = judge(world.observe(), Goals(layouts=goals or ACCEPTING.layouts))
            self.assertIn(answer.value, self.finding(result, "wish-ignored").message)
            self.assertEqual(world.intents, declarations.intend(result, result.goals.layouts))

    def test_a_label_that_was_set_by_hand_refuses_no_wish(self):
        document = s.mapped_once()
        document["providers"][0]["traits"] = ["CUSTOM_GOLD"]
        world = World(document)
        judge = self.wishing(world, at("4g.20gb@0"), purpose=0)
        self.assertEqual((Answer.DONE, "4g.20gb 3g.20gb"), self.carry_out(world, judge))
        self.assertEqual({("CUSTOM_GOLD",)}, {seen.traits for seen in world.last_seen.labels})
        self.assertIn(Mark.ACCEPTS, describe.cards(judge(world.observe()))[GPU].marks)

    def test_a_hold_beats_keep_free(self):
        world = World(s.mapped_once())
        goals = Goals(layouts=replace(ACCEPTING.layouts, keep_free=(("4g.20gb", 1),)))
        for until, changes in ((NOW + 60, False), (NOW - 90, True)):
            result = self.wishing(world, at("2g.10gb@0"), until=until)(world.observe(), goals)
            self.assertEqual(changes, bool(declarations.intend(result, goals.layouts).reslices))

    def test_a_keep_free_that_the_cards_cannot_meet(self):
        for wanted, codes in (
            ("3g.20gb 1g.5gb:2", []),
            ("7g.40gb 1g.5gb", [("keep-free-unmet", "keep_free")]),
        ):
            goals = Goals(layouts=LayoutGoals(keep_free=notation.slices([wanted])))
            self.assert_findings(assess(World(s.mapped_once()).observe(), goals), *codes)


class Balancing(RuleTest):
    def plan(self, *nodes, unmet=(), **bounds):
        pool = pool_of(*nodes)
        asks = [demand.Ask(demand.every_stall(pool, name), "u", 0, True) for name in unmet]
        markets = demand.markets(pool, demand.by_use(pool), asks)
        planned = balance.plan(pool, markets, balance.Bounds(**bounds))
        return {card.node.name: notation.spell(layout) for card, layout in planned.layouts.items()}

    def test_it_leaves_alone_what_is_not_its_own(self):
        self.assertEqual({"a": G7}, self.plan(node("a", report(HALVES, NONE))))
        for marks in (
            [],
            [Mark.ACCEPTS, Mark.KEEP_FREE],
            [Mark.ACCEPTS, Mark.RESLICING],
            [Mark.ACCEPTS, Mark.DRAINED],
        ):
            self.assertEqual({}, self.plan(node("a", report(HALVES, NONE, frozenset(marks)))))
        held = Wish(1, 1, NOW + 60, ((0, 9),), purpose=7)
        self.assertEqual({}, self.plan(node("a", report(HALVES, NONE), wish=held)))

    def test_a_second_pass_does_not_ask_again(self):
        asked = node("a", report(HALVES, NONE), wish=Wish(1, 1, NOW + 60, ((0, 0),)))
        self.assertNotEqual(G7, self.plan(asked, node("b", report(HALVES, NONE))).get("b"))

    def test_builds_with_no_host_floors_and_ceilings_steer_it(self):
        whole = node("a", report(WHOLE, NONE))
        self.assertEqual({}, self.plan(whole))
        self.assertIn(G1, self.plan(whole, unmet=[G1])["a"])
        self.assertIn(f"{G2}:3", self.plan(whole, floors={G2: 3})["a"])
        self.assertNotIn(G7, self.plan(node("a", report(NONE, NONE)), ceilings={G7: 0})["a"])
        many = [node(f"h{n}", report(HALVES, NONE)) for n in range(9)]
        self.assertEqual(2, len(self.plan(*many, floors={G7: 9}, most_cards=2)))

    def test_a_floor_costs_no_slice_that_would_have_fitted(self):
        found = self.plan(node("a", report(NONE, NONE)), floors={G2: 2})
        self.assertEqual({"a": f"{G3} {G2}:2"}, found)

    def test_nor_one_that_fits_once_another_card_takes_the_floor(self):
        """Only a has room for a 3g. Neither change gains by itself."""
        left, right = at("4g.20gb@0"), at("1g.5gb@0", "3g.20gb@4")
        a = report(left | at("2g.10gb@4", "1g.5gb@6"), left)
        b = report(right | at("1g.5gb@1", "1g.5gb@2", "1g.5gb@3"), right)
        found = self.plan(node("a", a), node("b", b), floors={G2: 1, G3: 1})
        self.assertEqual({"a": f"4g.20gb {G3}", "b": f"{G3} {G2} {G1}:2"}, found)

    def test_the_four_bursts_are_served(self):
        for shape in replay.COURSES:
            figures = replay.figures(replay.bursts([shape], random.Random(0)), 16)
            self.assertGreater(figures["requests"], 0.97, shape)

    def test_a_trace_reads_as_people_save_it_and_a_bad_row_is_named(self):
        path = Path(self.useFixture(fixtures.TempDir()).path, "trace.csv")
        path.write_bytes(
            b'\xef\xbb\xbfseconds,profile,lifetime\r\n9, 1g.5gb,"5"\r\n\r\n2,7g.40gb,1\r\n'
        )
        self.assertEqual([(2, G7, 1), (9, G1, 5)], trace.read(str(path)))
        for row in ("1,1g.5gb", "x,1g.5gb,1", "1,5g,1", "1,1g.5gb,-1", "nan,1g.5gb,1"):
            path.write_text(f"1,1g.5gb,1\n\n{row}\n")
            self.assertIn("trace.csv:3: ", str(self.assertRaises(BadInput, trace.read, str(path))))

    def test_a_short_replay_serves_nearly_what_a_pool_without_geometry_would(self):
        requests = [each for each in replay.demand(replay.STEADY, 0) if each[0] < 86400]
        hours = replay.Balanced(0, 1).run(requests).hours
        self.assertGreater(hours / replay.ideal(requests), 0.8)
