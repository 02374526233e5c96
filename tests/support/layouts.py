"""Every layout of each of the lab's MIG cards, found without the solver."""

import functools
from collections import Counter, defaultdict

from nova_mig.lab.cards import products
from nova_mig.model.layout import Profile, SlicePosition

CARDS = {
    name: tuple(
        Profile(p.id, p.name, p.compute_units, p.max_count, p.size, p.starts)
        for p in product.profiles
    )
    for name, product in products().items()
    if product.profiles
}


@functools.cache
def every_layout(profiles):
    """Walks the memory units, and at each leaves it empty or starts a slice there."""
    end = max(start + profile.size for profile in profiles for start in profile.starts)

    def walk(unit, placed):
        if unit >= end:
            yield frozenset(placed)
            return
        yield from walk(unit + 1, placed)
        for p in profiles:
            if unit in p.starts and sum(x.profile_id == p.id for x in placed) < p.max_count:
                yield from walk(unit + p.size, [*placed, SlicePosition(p.id, p.name, unit, p.size)])

    return list(walk(0, []))


@functools.cache
def by_target(profiles):
    found = defaultdict(list)
    for layout in every_layout(profiles):
        found[frozenset(Counter(place.profile_id for place in layout).items())].append(layout)
    return found
