"""Placing slices on a card. Profiles and their placements come from the driver."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nova_mig.model.layout import Layout, Profile, SlicePosition

Counts = Mapping[int, int]  # By profile ID.
NOTHING: Layout = frozenset()


def counts(layout: Iterable[SlicePosition]) -> Counter[int]:
    return Counter(place.profile_id for place in layout)


def mask(layout: Iterable[SlicePosition]) -> int:
    return sum(place.mask for place in layout)


def ordered(layout: Iterable[SlicePosition]) -> tuple[SlicePosition, ...]:
    return tuple(sorted(layout, key=lambda place: place.start))


def largest_first(profiles: Iterable[Profile]) -> list[Profile]:
    return sorted(profiles, key=lambda profile: (-profile.compute_units, -profile.size, profile.id))


def _extend(
    layout: Layout, used: int, needs: list[tuple[tuple[SlicePosition, ...], int]]
) -> Iterator[Layout]:
    if not needs:
        yield layout
        return
    (places, number), *rest = needs
    for chosen in itertools.combinations([p for p in places if not p.mask & used], number):
        if all(not a.mask & b.mask for a, b in itertools.combinations(chosen, 2)):
            yield from _extend(layout.union(chosen), used | mask(chosen), rest)


def placements(profiles: Sequence[Profile], busy: Layout, target: Counts) -> Iterator[Layout]:
    """Every layout that has just these slices, and has the busy ones where they are."""
    held, limits = counts(busy), {profile.id: profile.max_count for profile in profiles}
    if all(held[key] <= target.get(key, 0) <= limits.get(key, 0) for key in {*held, *target}):
        lacking = ((p, target.get(p.id, 0) - held[p.id]) for p in largest_first(profiles))
        yield from _extend(busy, mask(busy), [(p.places, n) for p, n in lacking if n])


def headroom(profiles: Sequence[Profile], used: int) -> list[int]:
    """How many places stay open for each profile, the largest first."""
    return [
        sum(not (((1 << profile.size) - 1) << start) & used for start in profile.starts)
        for profile in largest_first(profiles)
    ]


def solve(profiles: Sequence[Profile], now: Layout, busy: Layout, target: Counts) -> Layout | None:
    """The one with the fewest changes, and then with room for the largest slices."""
    found = list(placements(profiles, busy, target))
    most = max((len(layout & now) for layout in found), default=0)
    return max(
        (layout for layout in found if len(layout & now) == most),
        key=lambda layout: headroom(profiles, mask(layout)),
        default=None,
    )


def as_far_as_possible(goal: Layout, busy: Layout) -> Layout:
    """Space that a busy slice's successor will need stays empty, or servers would refill it."""
    return busy | {place for place in goal if not place.mask & mask(busy)}


def toward(profiles: Sequence[Profile], now: Layout, busy: Layout, target: Counts) -> Layout | None:
    """The target, or else a stage on the way to it. None if it fits no empty card."""
    if (whole := solve(profiles, now, busy, target)) is not None:
        return whole
    goal = max(
        placements(profiles, NOTHING, target),
        key=lambda g: (len(g & busy), len(as_far_as_possible(g, busy)), len(g & now)),
        default=None,
    )
    if goal is None:
        return None
    stage, limits = set(busy), {profile.id: profile.max_count for profile in profiles}
    for place in sorted(as_far_as_possible(goal, busy) - busy, key=lambda p: (p not in now, p)):
        if counts(stage)[place.profile_id] < limits[place.profile_id]:
            stage.add(place)
    return frozenset(stage)


def nearest(profiles: Sequence[Profile], now: Layout, busy: Layout, target: Counts) -> Layout:
    """The busy slices, with as much of the target's compute as fits beside them."""
    held, wanted = counts(busy), [p for p in largest_first(profiles) if target.get(p.id)]
    choices = itertools.product(*(range(min(target[p.id], p.max_count), -1, -1) for p in wanted))

    def compute(numbers: tuple[int, ...]) -> int:
        return sum(n * profile.compute_units for n, profile in zip(numbers, wanted, strict=True))

    for numbers in sorted(choices, key=compute, reverse=True):
        part = Counter({profile.id: n for n, profile in zip(numbers, wanted, strict=True)})
        if (layout := solve(profiles, now, busy, part | held)) is not None:
            return layout
    return busy


def maximal(profiles: Sequence[Profile], busy: Layout) -> Iterator[Layout]:
    """Every layout around the busy slices to which no slice of these profiles can be added."""
    limits = {profile.id: profile.max_count for profile in profiles}
    places = [place for profile in largest_first(profiles) for place in profile.places]

    def grow(layout: Layout, first: int) -> Iterator[Layout]:
        used, held = mask(layout), counts(layout)
        fitting = [
            (index, place)
            for index, place in enumerate(places)
            if not place.mask & used and held[place.profile_id] < limits[place.profile_id]
        ]
        if not fitting:
            yield layout
        for index, place in fitting:
            if index >= first:
                yield from grow(layout | {place}, index + 1)

    return grow(busy, 0)


def plain(profiles: Sequence[Profile]) -> list[Profile]:
    """For each amount of compute, the profile with the least memory and the barest name."""
    best: dict[int, Profile] = {}
    for profile in sorted(profiles, key=lambda p: (p.size, len(p.name), p.id)):
        best.setdefault(profile.compute_units, profile)
    return list(best.values())


def at(profiles: Sequence[Profile], slices: Iterable[tuple[int, int]]) -> Layout | None:
    """From each slice's start and profile ID. None if the card cannot have those together."""
    known, found, used = {profile.id: profile for profile in profiles}, [], 0
    for start, key in slices:
        if key not in known or start not in known[key].starts:
            return None
        found.append(SlicePosition(key, known[key].name, start, known[key].size))
        if used & found[-1].mask:
            return None
        used |= found[-1].mask
    fits = all(number <= known[key].max_count for key, number in counts(found).items())
    return frozenset(found) if fits else None


def with_slices(profiles: Sequence[Profile], now: Layout, busy: Layout, wanted: Layout) -> Layout:
    """The wanted slices that fit, and the present ones that are in the way of none that is wanted.

    So space that waits for a server to leave is emptied, and no other server takes it meanwhile.
    """
    limits, result = {profile.id: profile.max_count for profile in profiles}, set(busy)
    fitting = [place for place in ordered(wanted) if not place.mask & mask(busy)]
    for place in (*fitting, *(p for p in ordered(now - busy) if not p.mask & mask(wanted))):
        if counts(result)[place.profile_id] < limits.get(place.profile_id, len(now)):
            result.add(place)
    return frozenset(result)
