"""Replays of demand through balance's own planner, against per-host lists and an ideal pool."""

import collections
import heapq
import itertools
import random
from collections import Counter

from nova_mig.model.channel import Wish
from nova_mig.rules.fleet.plan import balance
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.demand import BURST_SECONDS, RECENT_SECONDS, Ask, markets
from nova_mig.rules.slices import elastic, solver
from tests.bench import elastic as single
from tests.bench.elastic import G1, G2, G3, G7, HOLD_DOWN, LIMITS, SHIFTING, STEADY, UNITS
from tests.support import clouds, pools

CARDS, SEEDS, MOST_RESLICES = 16, range(5), 64
TIMER, WISH_INTERVAL, AGENT_INTERVAL, RESLICE, NOVA_INTERVAL, RETRY = 17, 10, 30, 5, 60, 180
NAMES = (G1, G2, G3, G7)
ORDERS = ((G7, G3, G2, G1), (G3, G2, G1, G7), (G3, G7, G2, G1), (G2, G1, G3, G7), (G1, G2, G3, G7))
LISTS = [single.WISHES, *([(name, 1) for name in order] for order in ORDERS[1:])]


def demand(mixes, seed):
    return single.demand(mixes, seed, CARDS)


def ideal(requests, cards=CARDS):
    """A pool that is limited only by its total of compute and memory units."""
    running, hours = [], 0.0
    for now, name, lifetime in requests:
        running = [each for each in running if each[0] > now]
        units, size = UNITS[name], pools.PLAIN[name].size
        compute, memory = (sum(each[n] for each in running) for n in (1, 2))
        if compute + units <= 7 * cards and memory + size <= 8 * cards:
            running.append((now + lifetime, units, size))
            hours += units * lifetime / 3600
    return hours


class Replay:
    """Each agent, each nova-compute and the timer run at their own intervals and phases."""

    def __init__(self, seed, per_host, cards=CARDS, *, retries=False):
        self.rng, self.order, self.retries = random.Random(seed), itertools.count(), retries
        self.hosts = [range(n, n + per_host) for n in range(0, cards, per_host)]
        self.offered_from = [{} for _ in range(cards)]  # For each slice.
        self.busy = [set() for _ in range(cards)]
        self.phases = [(self.rng.uniform(0, 30), self.rng.uniform(0, 60)) for _ in self.hosts]
        self.events, self.due, self.hours, self.changes = [], set(), 0.0, 0
        self.asked, self.served, self.at_once = Counter(), Counter(), 0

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

    def wake_agent(self, now, card, interval=AGENT_INTERVAL):
        host = self.host_of(card)
        self.at_next(now, interval, self.phases[host][0], self.agent_pass, host)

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

    def arrive(self, now, name, lifetime, user, is_first=True):
        self.asked[name] += is_first
        offers = [
            (card, place)
            for card, offered in enumerate(self.offered_from)
            for place, ready in offered.items()
            if place.profile == name and ready <= now and place not in self.busy[card]
        ]
        self.note(now, name, user, is_refused=not offers)
        if not offers:
            if is_first and self.retries:
                self.at(now + RETRY, self.arrive, name, lifetime, user, False)
            return
        card, place = self.rng.choice(sorted(offers))  # Nova's scheduler does not care which.
        self.busy[card].add(place)
        self.served[name] += 1
        self.at_once += is_first
        self.hours += UNITS[name] * lifetime / 3600
        self.at(now + lifetime, self.leave, card, place)
        self.wake_agent(now, card)

    def note(self, now, name, user, is_refused):
        pass

    def leave(self, now, card, place):
        self.busy[card].remove(place)
        self.wake_agent(now, card)

    def run(self, requests):
        """The cards are bare until ten minutes before the first request. Each has its own user."""
        for card in range(len(self.busy)):
            self.wake_agent(requests[0][0] - 600, card)
        for user, (moment, name, lifetime) in enumerate(requests):
            self.at(moment, self.arrive, name, lifetime, user)
        while self.events and self.events[0][0] <= requests[-1][0] + RETRY:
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

    def __init__(self, *args, **more):
        super().__init__(*args, **more)
        self.told = [pools.report(solver.NOTHING, solver.NOTHING)] * len(self.busy)
        self.wishes, self.node, self.requests = {}, clouds.node("a"), collections.deque()
        self.stalls = {
            name: frozenset((n, name) for n in range(len(self.busy))) for name in pools.PLAIN
        }

    def wake_timer(self, now):
        self.at_next(now, TIMER, 0, self.balance_pass)

    def note(self, now, name, user, is_refused):
        self.requests.append((now, name, user, is_refused))
        for later in (0, BURST_SECONDS, RECENT_SECONDS):
            self.wake_timer(now + later)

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
            ReportedCard(self.node, None, told, self.wishes.get(n)): n
            for n, told in enumerate(self.told)
        }
        while self.requests and self.requests[0][0] <= now - RECENT_SECONDS:
            self.requests.popleft()
        asks = [
            Ask(self.stalls[name], user, now - at, bad) for at, name, user, bad in self.requests
        ]
        found = markets(list(pool), dict.fromkeys(self.stalls.values(), ""), asks)
        for card, layout in balance.plan(list(pool), found, balance.Bounds()).layouts.items():
            slices = tuple((p.start, p.profile_id) for p in layout - card.report.busy)
            self.wishes[pool[card]] = Wish(1, 1, now + 600, slices)
            self.wake_agent(now, pool[card], WISH_INTERVAL)


def figures(requests, cards, seed=0):
    run = Balanced(seed, 1, cards, retries=True).run(requests)
    best = ideal(requests, cards)
    return {
        "at_once": run.at_once / len(requests),
        "requests": run.served.total() / len(requests),
        "slice_hours": run.hours / best if best else 1.0,
        "reslices": run.changes,
    }


COURSES = ((30, G1, 300), (60, G1, 300), (8, G7, 0), (20, G3, 120))


def bursts(shapes, rng, apart=6 * 3600):
    """Takes a number, a profile and the seconds for each. Their servers last two hours."""
    return sorted(
        (n * apart + rng.uniform(0, seconds), name, 7200)
        for n, (number, name, seconds) in enumerate(shapes, 1)
        for _ in range(number)
    )


def other_bursts(rng, cards):
    """Of any size, up to four fifths of what the cards hold."""
    names = rng.choices(list(pools.PLAIN), k=6)
    most = [cards * pools.PLAIN[name].max_count * 4 // 5 for name in names]
    return [
        (rng.randint(2, n), name, rng.choice([0, 60, 120, 300, 600]))
        for n, name in zip(most, names, strict=True)
    ]


def in_bursts():
    alone = [
        (figures(bursts([shape], random.Random(seed)), CARDS, seed)["requests"], shape[0])
        for seed in SEEDS
        for shape in COURSES
    ]
    served = sum(share * number for share, number in alone) / sum(number for _, number in alone)
    yield served >= 0.97, f"the four bursts, each on 16 idle cards: {served:.3f} (target 0.97)"
    runs = [bursts(other_bursts(rng, 12), rng) for rng in map(random.Random, range(20))]
    shares = [figures(each, 12, seed)["requests"] for seed, each in enumerate(runs)]
    served = sum(s * len(each) for s, each in zip(shares, runs, strict=True)) / sum(map(len, runs))
    yield (
        served >= 0.97,
        f"20 runs of six other bursts on 12 cards: {served:.3f} (target 0.97), "
        f"the worst {min(shares):.3f}",
    )


def _summary(runs, best):
    asked, served = (
        sum((getattr(run, name) for run in runs), Counter()) for name in ("asked", "served")
    )
    shares = ", ".join(f"{name[:2]} {served[name] / asked[name]:.0%}" for name in NAMES)
    return sum(run.hours for run in runs) / best, shares


def measure():
    yield from in_bursts()
    for mix, mixes, target in (("shifting", SHIFTING, 0.94), ("steady", STEADY, 0.91)):
        demands = [list(demand(mixes, seed)) for seed in SEEDS]
        best = sum(map(ideal, demands))
        for per_host in (1, 2):
            runs = [Balanced(seed, per_host).run(each) for seed, each in enumerate(demands)]
            ratio, shares = _summary(runs, best)
            daily = sum(run.changes for run in runs) / len(runs) / 12
            hosts = f"{mix}, {CARDS // per_host} hosts"
            yield (
                ratio >= target and daily <= MOST_RESLICES,
                f"{hosts}: balance serves {ratio:.3f} (target {target}); "
                f"{shares}; {daily:.0f} re-slices a day (target {MOST_RESLICES})",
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
