"""Elastic slicing: re-slices idle space so that the host keeps some slices of each kind free."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nova_mig.model.address import PciAddress
from nova_mig.model.layout import Layout, Profile, SlicePosition
from nova_mig.rules.layouts import solver

KeepFree = Sequence[tuple[str, int]]  # Profile names and counts, the most important first.


@dataclass(frozen=True)
class ElasticCard:
    """One card, as the policy sees it."""

    profiles: tuple[Profile, ...]
    slices: Layout
    fixed: Layout  # Busy, perhaps busy, or too young to go.
    free: Counter[str]  # How many of each profile a server could have now.
    limits: Counter[str]  # How many of each nova.conf can offer.


@dataclass
class _Draft:
    room: ElasticCard
    slices: set[SlicePosition] = field(init=False)
    kept: set[SlicePosition] = field(init=False)

    def __post_init__(self) -> None:
        self.slices, self.kept = set(self.room.slices), set(self.room.fixed)

    def free(self, name: str) -> int:
        def number(layout: Layout | set[SlicePosition]) -> int:
            return sum(place.profile == name for place in layout)

        return max(0, self.room.free[name] + number(self.slices) - number(self.room.slices))

    def candidates(self, name: str, existing: bool) -> list[SlicePosition]:
        if existing:
            return [p for p in sorted(self.slices - self.kept) if p.profile == name]
        used, there = solver.mask(self.kept), sum(p.profile == name for p in self.slices)
        return [
            place
            for profile in self.room.profiles
            if profile.name == name and there < min(profile.max_count, self.room.limits[name])
            for place in profile.places
            if not place.mask & used and place not in self.slices
        ]

    def cost(self, place: SlicePosition) -> tuple[object, ...]:
        """Small slices go where they spoil least, so that whole cards come free for large ones."""
        used = solver.mask(self.kept)
        before = solver.headroom(self.room.profiles, used)
        after = solver.headroom(self.room.profiles, used | place.mask)
        lost = [was - left for was, left in zip(before, after, strict=True)]
        return lost, before, sum(bool(other.mask & place.mask) for other in self.slices)

    def keep(self, place: SlicePosition) -> None:
        self.slices = {other for other in self.slices if not other.mask & place.mask} | {place}
        self.kept.add(place)


def decide(rooms: Mapping[PciAddress, ElasticCard], wishes: KeepFree) -> dict[PciAddress, Layout]:
    """The cards to change. It never oscillates, since each change must meet the wishes better."""
    drafts = {address: _Draft(room) for address, room in rooms.items()}

    def met() -> list[int]:
        return [min(n, sum(draft.free(name) for draft in drafts.values())) for name, n in wishes]

    before = met()
    if before == [number for _, number in wishes]:
        return {}
    for name, number in wishes:
        lasting = sum(
            max(0, d.free(name) - len(d.candidates(name, existing=True))) for d in drafts.values()
        )
        for _ in range(number - lasting):
            if not _keep_one(list(drafts.values()), name):
                break
    changed = {key: frozenset(d.slices) for key, d in drafts.items() if d.slices != d.room.slices}
    return changed if met() > before else {}


def _keep_one(drafts: list[_Draft], name: str) -> bool:
    for existing in (True, False):
        options = [
            (draft, place)
            for draft in drafts
            if not existing or draft.free(name)
            for place in draft.candidates(name, existing)
        ]
        if options:
            draft, place = min(options, key=lambda option: option[0].cost(option[1]))
            draft.keep(place)
            return True
    return False
