"""The solver against brute force."""

import random
from collections import Counter

import testtools

from nova_mig.rules.slices import notation, solver
from tests.support import depth, layouts

A100 = layouts.CARDS["a100-pcie-40gb"]


def at(*texts):
    places = {str(place): place for profile in A100 for place in profile.places}
    return frozenset(places[text] for text in texts)


def target(*words):
    return notation.counts(A100, notation.slices(words))


@depth.one_test_for_each([name.replace("-", "_") for name in layouts.CARDS])
class BruteForce(testtools.TestCase):
    def check_fit_and_fewest_changes_on(self, card):
        profiles, rng = layouts.CARDS[card.replace("_", "-")], random.Random(2008883)
        everything, fitting = layouts.every_layout(profiles), layouts.by_target(profiles)
        # Each that fits an empty card, and each with one slice more.
        targets = {
            frozenset((Counter(dict(key)) + Counter([profile.id] * more)).items())
            for key in fitting
            for profile in profiles
            for more in (0, 1)
        }
        answers = Counter()
        for busy in depth.sample(everything, 12):
            now = rng.choice([layout for layout in everything if busy <= layout])
            for wanted in targets:
                possible = [layout for layout in fitting.get(wanted, ()) if busy <= layout]
                solved = solver.solve(profiles, now, busy, dict(wanted))
                answers[solved is None] += 1
                if solved is None or not possible:
                    self.assertEqual((None, []), (solved, possible))
                else:
                    self.assertIn(solved, possible)
                    self.assertEqual(min(len(p ^ now) for p in possible), len(solved ^ now))
        self.assertEqual(2, len(answers))


class Choices(testtools.TestCase):
    def test_an_a100_has_19_maximal_layouts_and_78_with_the_wide_1g(self):
        plain = solver.plain(A100)
        self.assertEqual(19, len(set(solver.maximal(plain, solver.NOTHING))))
        wide = [*plain, *(profile for profile in A100 if profile.id == 15)]
        self.assertEqual(78, len(list(solver.maximal(wide, solver.NOTHING))))

    def test_it_leaves_room_for_the_largest_slices(self):
        self.assertEqual(at("3g.20gb@4"), solver.solve(A100, at(), at(), target("3g.20gb")))
        self.assertEqual(at("1g.5gb@6"), solver.solve(A100, at(), at(), target("1g.5gb")))

    def test_the_nearest_layout_keeps_the_busy_slices(self):
        busy = at("1g.5gb@0")
        nearest = solver.nearest(A100, busy, busy, target("4g.20gb", "3g.20gb"))
        self.assertEqual(at("1g.5gb@0", "3g.20gb@4"), nearest)

    def test_on_the_way_the_space_of_a_blocked_slice_stays_empty(self):
        now = at(*(f"1g.5gb@{n}" for n in range(7)))
        stage = solver.toward(A100, now, at("1g.5gb@1"), target("4g.20gb", "3g.20gb"))
        self.assertEqual(at("1g.5gb@1", "3g.20gb@4"), stage)
        self.assertEqual(
            stage, solver.toward(A100, stage, at("1g.5gb@1"), target("4g.20gb", "3g.20gb"))
        )

    def test_profiles_as_nvidia_smi_prints_them(self):
        self.assertEqual({19: 3, 9: 1}, target("MIG 1G.5GB:2", "19,", "MIG", "3g.20gb"))
        self.assertRaises(ValueError, notation.slices, ["1g.5gb:-1"])
