"""The elastic benchmark's demand on 16 cards: balance, per-host lists, and an ideal pool."""

import heapq
import itertools
import random
from collections import Counter

from nova_mig.model.channel import Wish
from nova_mig.rules.fleet.plan import balance
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.slices import elastic, solver
from tests.bench import elastic as single
from tests.bench.elastic import G1, G2, G3, G7, HOLD_DOWN, LIMITS, SHIFTING, STEADY, UNITS
from tests.support import clouds, pools

CARDS, SEEDS, TARGET = 16, range(5), 0.88
TIMER, AGENT_INTERVAL, RESLICE, NOVA_INTERVAL = 60, 30, 5, 60
NAMES = (G1, G2, G3, G7)
ORDERS = ((G7, G3, G2, G1), (G3, G2, G1, G7), (G3, G7, G2, G1), (G2, G1, G3, G7), (G1, G2, G3, G7))
LISTS = [single.WISHES, *([(name, 1) for name in order] for order in ORDERS[1:])]


def demand(mixes, seed):
    return single.demand(mixes, seed, CARDS)


def ideal(requests):
    """A pool that is limited only by its total of compute and memory units."""
    running, hours = [], 0.0
    for now, name, lifetime in requests:
        running = [each for each in running if each[0] > now]
        units, size = UNITS[name], pools.PLAIN[name].size
        compute, memory = (sum(each[n] for each in running) for n in (1, 2))
        if compute + units <= 7 * CARDS and memory + size <= 8 * CARDS:
            running.append((now + lifetime, units, size))
            hours += units * lifetime / 3600
    return hours


class Replay:
    """Each agent, each nova-compute and the timer run at their own intervals and phases."""

    def __init__(self, seed, per_host):
        self.rng, self.order = random.Random(seed), itertools.count()
        self.hosts = [range(n, n + per_host) for n in range(0, CARDS, per_host)]
        self.offered_from = [{} for _ in range(CARDS)]  # For each slice.
        self.busy = [set() for _ in range(CARDS)]
        self.phases = [(self.rng.uniform(0, 30), self.rng.uniform(0, 60)) for _ in self.hosts]
        self.events, self.due, self.hours, self.changes = [], set(), 0.0, 0
        self.asked, self.served, self.failures = Counter(), Counter(), []

    def at(self, moment, action, *arguments):
        heapq.heappush(self.events, (moment, next(self.order), action, arguments))

    def at_next(self, now, interval, phase, action, *arguments):
        """A periodic task is replayed only at the ticks before which something has changed."""
        moment = (now - phase) // interval * interval + interval + phase + 1e-6
        if (key := (round(moment), action, arguments)) not in self.due:
            self.due.add(key)
            self.at(moment, action, *arguments)

    def host_of(self, card):
        return card // len(self.hosts[0])

    def wake_agent(self, now, card):
        host = self.host_of(card)
        self.at_next(now, AGENT_INTERVAL, self.phases[host][0], self.agent_pass, host)

    def reslice(self, now, card, layout):
        """Idle slices of a profile that loses one are pinned anew, and so are away too."""
        had, phase = self.offered_from[card], self.phases[self.host_of(card)][1]
        assert self.busy[card] <= layout
        shaken = {place.profile for place in had.keys() - layout}
        ready = (now + RESLICE - phase) // NOVA_INTERVAL * NOVA_INTERVAL + NOVA_INTERVAL + phase
        self.offered_from[card] = {
            p: ready if p.profile in shaken else had.get(p, ready) for p in layout
        }
        self.changes += 1

    def arrive(self, now, name, lifetime):
        self.asked[name] += 1
        offers = [
            (card, place)
            for card in range(CARDS)
            for place, ready in self.offered_from[card].items()
            if place.profile == name and ready <= now and place not in self.busy[card]
        ]
        if not offers:
            return self.fail(now, name)
        card, place = self.rng.choice(sorted(offers))  # Nova's scheduler does not care which.
        self.busy[card].add(place)
        self.served[name] += 1
        self.hours += UNITS[name] * lifetime / 3600
        self.at(now + lifetime, self.leave, card, place)
        return self.wake_agent(now, card)

    def fail(self, now, name):
        self.failures.append((now, name))

    def leave(self, now, card, place):
        self.busy[card].remove(place)
        self.wake_agent(now, card)

    def run(self, requests):
        for card in range(CARDS):
            self.wake_agent(0, card)
        for moment, name, lifetime in requests:
            self.at(moment, self.arrive, name, lifetime)
        while self.events and self.events[0][0] <= requests[-1][0]:
            now, _, action, arguments = heapq.heappop(self.events)
            action(now, *arguments)
        return self


class PerHost(Replay):
    def __init__(self, seed, per_host, keep_free):
        super().__init__(seed, per_host)
        self.keep_free, self.born = keep_free, [{} for _ in range(CARDS)]

    def agent_pass(self, now, host):
        def room(card):
            slices, busy = frozenset(self.offered_from[card]), self.busy[card]
            young = {place for place, born in self.born[card].items() if now < born + HOLD_DOWN}
            free = Counter(place.profile for place in slices - busy)
            return elastic.ElasticCard(
                pools.PROFILES, slices, frozenset(busy | young), free, LIMITS
            )

        for card, layout in elastic.decide(
            {c: room(c) for c in self.hosts[host]}, self.keep_free
        ).items():
            self.born[card] = {place: self.born[card].get(place, now) for place in layout}
            self.reslice(now, card, layout)
            self.wake_agent(now + HOLD_DOWN, card)


class Balanced(Replay):
    """balance sees the reports as the agents last wrote them, and they take its wishes later."""

    def __init__(self, seed, per_host):
        super().__init__(seed, per_host)
        self.told = [pools.report(solver.NOTHING, solver.NOTHING)] * CARDS
        self.wishes, self.node = {}, clouds.node("a")

    def wake_timer(self, now):
        self.at_next(now, TIMER, 0, self.balance_pass)

    def fail(self, now, name):
        super().fail(now, name)
        self.wake_timer(now)
        self.wake_timer(now + balance.UNMET_SECONDS)

    def agent_pass(self, now, host):
        for card in self.hosts[host]:
            slices, busy = frozenset(self.offered_from[card]), frozenset(self.busy[card])
            if wish := self.wishes.pop(card, None):
                wanted = solver.at(pools.PROFILES, wish.slices)
                fitting = frozenset(p for p in wanted if not p.mask & solver.mask(busy))
                slices = solver.with_slices(pools.PROFILES, slices, busy, fitting)
                self.reslice(now, card, slices)
            self.told[card] = pools.report(slices, busy)
        self.wake_timer(now + RESLICE)

    def balance_pass(self, now):
        pool = {
            ReportedCard(self.node, None, self.told[n], self.wishes.get(n)): n for n in range(CARDS)
        }
        self.failures = [each for each in self.failures if each[0] > now - balance.UNMET_SECONDS]
        unmet = Counter(name for _, name in self.failures)
        for card, layout in balance.plan(list(pool), unmet, balance.Bounds()).layouts.items():
            slices = tuple((p.start, p.profile_id) for p in layout - card.report.busy)
            self.wishes[pool[card]] = Wish(1, 1, now + 600, slices)
            self.wake_agent(now, pool[card])


def _summary(runs, best):
    asked, served = (
        sum((getattr(run, name) for run in runs), Counter()) for name in ("asked", "served")
    )
    shares = ", ".join(f"{name[:2]} {served[name] / asked[name]:.0%}" for name in NAMES)
    return sum(run.hours for run in runs) / best, shares


def measure():
    for mix, mixes in (("shifting", SHIFTING), ("steady", STEADY)):
        demands = [list(demand(mixes, seed)) for seed in SEEDS]
        best = sum(map(ideal, demands))
        for per_host in (1, 2):
            runs = [Balanced(seed, per_host).run(each) for seed, each in enumerate(demands)]
            ratio, shares = _summary(runs, best)
            daily = sum(run.changes for run in runs) / len(runs) / 12
            hosts = f"{mix}, {CARDS // per_host} hosts"
            yield (
                ratio >= TARGET,
                f"{hosts}: balance serves {ratio:.3f} (target {TARGET}); "
                f"{shares}; {daily:.0f} re-slices a day",
            )
            lists = {
                _summary(
                    [
                        PerHost(seed, per_host, wanted).run(each)
                        for seed, each in enumerate(demands)
                    ],
                    best,
                ): wanted
                for wanted in LISTS
            }
            ratio, shares = max(lists)
            words = " ".join(f"{name[:2]}:{number}" for name, number in lists[ratio, shares])
            yield (
                None,
                f"{hosts}: the best of {len(LISTS)} keep_free lists, {words}, "
                f"serves {ratio:.3f}; {shares}",
            )
