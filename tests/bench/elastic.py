"""Seeded demand on an 8-card host: elastic slicing against the best fixed layout."""

import heapq
import random
from collections import Counter

from nova_mig.rules.slices import elastic, solver
from tests.support import layouts

CARDS, LOAD, LIFETIME, DAY = 8, 0.9, 6 * 3600, 86400
NOVA_DELAY, AGENT_DELAY, HOLD_DOWN = 60, 5, 300
G1, G2, G3, G7 = "1g.5gb", "2g.10gb", "3g.20gb", "7g.40gb"
WISHES = [(G7, 1), (G3, 1), (G2, 1), (G1, 2)]
SHIFTING = [{G1: 8, G2: 2}, {G7: 5, G3: 3}, {G2: 1, G3: 1}]
STEADY = [{G1: 4, G2: 3, G3: 2, G7: 1}] * 3
PROFILES = layouts.CARDS["a100-pcie-40gb"]
UNITS = {profile.name: profile.compute_units for profile in PROFILES}
LIMITS = Counter({profile.name: profile.max_count for profile in solver.plain(PROFILES)})


def demand(mixes, seed, cards=CARDS):
    """(time, profile, lifetime) for each request. Each mix lasts four days."""
    rng, now = random.Random(seed), 0.0
    for number, mix in enumerate(mixes, 1):
        mean = sum(UNITS[name] * weight for name, weight in mix.items()) / sum(mix.values())
        rate = LOAD * 7 * cards / (mean * LIFETIME)
        while (now := now + rng.expovariate(rate)) < number * 4 * DAY:
            yield now, rng.choices(list(mix), mix.values())[0], rng.expovariate(1 / LIFETIME)
        now = number * 4 * DAY


def served_by(requests, name, slices):
    ends, hours = [], 0.0
    for now, wanted, lifetime in requests:
        ends = [end for end in ends if end > now]
        if wanted == name and len(ends) < slices:
            ends.append(now + lifetime)
            hours += UNITS[name] * lifetime / 3600
    return hours


def best_fixed(requests):
    """Over every way to give each card a maximal layout, with hindsight."""
    names = [G1, G2, G3, G7]
    full = solver.maximal(solver.plain(PROFILES), solver.NOTHING)
    shapes = {tuple(sum(p.profile == name for p in layout) for name in names) for layout in full}
    hosts = {(0, 0, 0, 0)}
    for _ in range(CARDS):
        hosts = {tuple(map(sum, zip(h, s, strict=True))) for h in hosts for s in shapes}
    table = [
        [served_by(requests, name, n) for n in range(LIMITS[name] * CARDS + 1)] for name in names
    ]
    return max(sum(row[n] for row, n in zip(table, host, strict=True)) for host in hosts)


class Replay:
    """A slice is out of use from its fence until Nova's next update after the re-slice."""

    def __init__(self, seed, wishes):
        self.rng, self.wishes = random.Random(seed), wishes
        self.born = [{} for _ in range(CARDS)]
        self.offered_from = [{} for _ in range(CARDS)]
        self.busy = [set() for _ in range(CARDS)]
        self.events, self.hours, self.changes = [], 0.0, 0

    def room(self, card, now):
        slices, busy = frozenset(self.born[card]), self.busy[card]
        young = {place for place, born in self.born[card].items() if now < born + HOLD_DOWN}
        free = Counter(place.profile for place in slices - busy)
        return elastic.ElasticCard(PROFILES, slices, frozenset(busy | young), free, LIMITS)

    def agent_pass(self, now):
        rooms = {card: self.room(card, now) for card in range(CARDS)}
        for card, layout in elastic.decide(rooms, self.wishes).items():
            assert self.busy[card] <= layout
            self.changes += 1
            # Idle slices of a profile that loses one are pinned anew, and so are away too.
            shaken = {place.profile for place in rooms[card].slices - layout}
            ready = now + AGENT_DELAY + NOVA_DELAY
            self.born[card] = {place: self.born[card].get(place, now) for place in layout}
            self.offered_from[card] = {
                p: ready if p.profile in shaken else self.offered_from[card].get(p, ready)
                for p in layout
            }
            self.at(now + HOLD_DOWN, lambda now: None)

    def at(self, moment, action):
        heapq.heappush(self.events, (moment, self.rng.random(), action))

    def arrive(self, now, name, lifetime):
        offers = [
            (card, place)
            for card in range(CARDS)
            for place, ready in sorted(self.offered_from[card].items())
            if place.profile == name and ready <= now and place not in self.busy[card]
        ]
        if offers:
            card, place = self.rng.choice(offers)  # Nova's scheduler does not care which.
            self.busy[card].add(place)
            self.hours += UNITS[name] * lifetime / 3600
            self.at(now + lifetime, lambda now: self.busy[card].remove(place))

    def run(self, requests):
        self.agent_pass(0)
        for moment, name, lifetime in requests:
            self.at(moment, lambda now, name=name, life=lifetime: self.arrive(now, name, life))
        while self.events:
            now, _, action = heapq.heappop(self.events)
            action(now)
            self.agent_pass(now)
        return self


def compare(mixes, seeds, wishes=WISHES):
    """Elastic over fixed slice-hours for each seed, and the re-slices a day."""
    ratios, changes = [], 0
    for seed in seeds:
        requests = list(demand(mixes, seed))
        replay = Replay(seed, wishes).run(requests)
        ratios.append(replay.hours / best_fixed(requests))
        changes += replay.changes
    return ratios, changes / len(ratios) / (4 * len(mixes))


def measure():
    yield None, f"keep_free = {', '.join(f'{name}:{number}' for name, number in WISHES)}"
    for name, mixes, target in (("shifting", SHIFTING, 1.35), ("steady", STEADY, 0.95)):
        ratios, changes = compare(mixes, range(5))
        mean = sum(ratios) / len(ratios)
        yield (
            mean >= target,
            f"{name} demand: {mean:.2f} times the best fixed layout's slice-hours (target {target};"
            f" {min(ratios):.2f} to {max(ratios):.2f} over 5 seeds), {changes:.0f} re-slices a day",
        )
