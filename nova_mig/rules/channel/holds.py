"""A card's holds as inventories, a stored format; and which slices they stand for."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from nova_mig.model.channel import CardProvider, SliceHold
from nova_mig.model.labels import HELD, OUR_PREFIX
from nova_mig.model.layout import Layout
from nova_mig.rules.channel import numbers, texts

VERSION = 1
_HOLD, _MOST = f"{OUR_PREFIX}HOLD", 16
_FIELDS = ("ID", "UNTIL", "PURPOSE", "REQUEST", "KEY")
# A project's providers get half of these, and its flavor forbids the other half. So it can have no
# other project's, and yet requires nothing, which would bind its servers after the hold.
KEY_TRAITS = tuple(f"{HELD}_KEY_{bit}" for bit in range(12))


def is_newer(provider: CardProvider) -> bool:
    return provider.numbers.get(_HOLD, 0) > VERSION


def of(provider: CardProvider, now: float) -> tuple[SliceHold, ...]:
    """Those that are in force."""
    own, found = provider.numbers, []
    for prefix in (f"{_HOLD}_{n}_" for n in range(_MOST)) if own.get(_HOLD) == VERSION else ():
        key, until, purpose, request, bits = (own.get(prefix + name, 0) for name in _FIELDS)
        if key and 0 < until * 60 - now <= 2 * numbers.LONGEST_SECONDS:
            at = {name: n for name, n in own.items() if name.startswith(f"{prefix}AT_")}
            owner, reason, project = (
                texts.decode(f"{prefix}{n}_", own) for n in ("BY", "WHY", "FOR")
            )
            slices = numbers.slices(at, f"{prefix}AT_")
            found.append(
                SliceHold(key, until * 60, slices, owner, reason, purpose, request, project, bits)
            )
    return tuple(found)


def with_holds(held: Mapping[str, int], holds: Sequence[SliceHold]) -> dict[str, int]:
    found = {name: number for name, number in held.items() if not name.startswith(_HOLD)}
    for number, hold in enumerate(holds):
        prefix, found[_HOLD] = f"{_HOLD}_{number}_", VERSION
        values = hold.id, math.ceil(hold.until / 60), hold.purpose, hold.request, hold.key
        found.update((prefix + name, n) for name, n in zip(_FIELDS, values, strict=True) if n)
        found.update((f"{prefix}AT_{start}", key + 1) for start, key in hold.slices)
        for name, text in (("BY", hold.owner), ("WHY", hold.reason), ("FOR", hold.project)):
            found.update(texts.encode(f"{prefix}{name}_", text))
    return found


@functools.cache
def _keys() -> list[int]:
    halves = itertools.combinations(range(len(KEY_TRAITS)), len(KEY_TRAITS) // 2)
    return [sum(1 << bit for bit in half) for half in halves]


def key_for(project: str, in_force: Collection[SliceHold]) -> int | None:
    """The same from hold to hold, unless another project has it. None if all are taken."""
    keys, taken = _keys(), {hold.key for hold in in_force}
    first = numbers.fingerprint(project) % len(keys)
    own = (hold.key for hold in in_force if hold.project == project)
    free = (key for key in keys[first:] + keys[:first] if key not in taken)
    return next(itertools.chain(own, free), None)


def traits_of(key: int) -> frozenset[str]:
    return frozenset([HELD, *(name for bit, name in enumerate(KEY_TRAITS) if key >> bit & 1)])


def key_in(traits: Collection[str]) -> int:
    return sum(1 << bit for bit, name in enumerate(KEY_TRAITS) if name in traits)


def owed(holds: Iterable[SliceHold]) -> Counter[tuple[int, int]]:
    """The slices of projects, by key and profile."""
    return Counter((hold.key, profile) for hold in holds if hold.key for _, profile in hold.slices)


def served(
    holds: Iterable[SliceHold], busy: Counter[tuple[int, int]], idle: Counter[tuple[int, int]]
) -> Counter[tuple[int, int]]:
    """Those of the owed that have a server. busy and idle count the providers that have a key.

    If more have it than are owed, a hold has ended, and its servers count for no other.
    """
    return busy & (owed(holds) - idle)


def kept(holds: Collection[SliceHold], idle: Layout, used: Counter[tuple[int, int]]) -> Layout:
    """The idle slices that stay. used is from served.

    Nobody can tell which slice is behind an idle VF, so a project's are kept by their number.
    """
    named = {pair: hold.key for hold in holds for pair in hold.slices}
    found = {place for place in idle if named.get((place.start, place.profile_id)) == 0}
    for (key, profile), number in (owed(holds) - used).items():
        alike = sorted(place for place in idle - found if place.profile_id == profile)
        found.update(sorted(alike, key=lambda p: named.get((p.start, profile)) != key)[:number])
    return frozenset(found)
