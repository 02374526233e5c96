"""Room that vGPUs can take in any order. The driver does not say which slice an idle mdev took.

A pool is the slices of one profile on one card. Where several vGPUs share a slice, or a
time-sliced card, they must have one size, so each size is a pool with slices of its own.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Slice, Vgpu, VgpuType
from nova_mig.rules.host.join import pins
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.missing import MissingVgpu
from nova_mig.rules.host.join.state import JoinedHost

PoolKey = tuple[PciAddress, int | None, int]  # The card, the profile and the size.
TIME_SLICED = "time-sliced"


@dataclass(frozen=True)
class Pool:
    card: Card
    name: str
    size: int  # Of its vGPUs in MiB, or 0 if each has a slice to itself.
    slices: tuple[Slice, ...]  # All of the profile.
    seats: int  # How many vGPUs its own slices hold.
    most: int  # And how many all of them would.
    mdevs: tuple[Vgpu, ...]  # The active ones.
    idle: tuple[Vgpu, ...]  # Those that we may take.
    spare: bool | None  # Whether the driver would make another; None if no empty VF can tell.
    suspect: bool = False  # One of its mdevs may hold the ID of another profile's slice.
    is_spread: bool = False  # Its vGPUs are known to be on more slices than they need.

    @property
    def unit(self) -> str:
        return f"{self.size / 1024:.3g} GB vGPU" if self.size else f"{self.name} slice"

    @property
    def supply(self) -> int:
        """The driver has the last word: something unseen may hold a slice."""
        return min(self.seats, len(self.mdevs)) if self.spare is False else self.seats

    @property
    def has_unbacked(self) -> bool:
        """Whether some mdev has lost its slice. A size's spare room may be another's slice."""
        return len(self.mdevs) + bool(self.spare and not self.size) > self.seats and bool(
            self.mdevs
        )

    @property
    def has_strays(self) -> bool:
        """Without mdevs the driver names an idle vGPU's slice, which may be none of these."""
        idle = {mdev.vf for mdev in self.idle}
        held = (
            {vf.slice_id for vf in self.card.gpu.vfs if vf.address in idle}
            if self.card.gpu
            else set()
        )
        return not held <= {None, *(piece.id for piece in self.slices)}

    @property
    def is_crowded_out(self) -> bool:
        """Its mdevs all have their slices, but another size is to have some of those."""
        return bool(self.size) and self.seats < len(self.mdevs) <= self.most

    @cached_property
    def mark(self) -> int:
        """Pins carry it where re-creating the idle mdevs may not help, to show that it was tried.

        A stopped server's mdev may be the one without a slice, and something unseen may hold one.
        """
        if self.suspect and self.card.hardware:
            return pins.fingerprint(self.card.hardware.slices)
        opened = self.card.hardware.open_mdevs if self.card.hardware else ()
        stopped = any(m not in self.idle and m.uuid not in opened for m in self.mdevs)
        return pins.fingerprint(self.slices) if stopped and self.has_unbacked else 0

    @cached_property
    def renew(self) -> bool:
        # A vGPU without a UUID cannot bear the mark, and would be made again without end.
        tried = bool(self.mark) and all(pins.bears(m, self.mark) for m in self.idle if m.mdev_uuid)
        return self.has_strays or ((self.has_unbacked or self.suspect) and not tried)


def key(card: Card, kind: str | None) -> PoolKey | None:
    if card.hardware and (found := card.hardware.type(kind)):
        return card.address, found.profile_id, card.hardware.size(found)
    return None


def gather(view: JoinedHost, missing: Sequence[MissingVgpu]) -> dict[PoolKey, Pool]:
    pools = {}
    for card in view.cards.values():
        if card.state in (Readiness.READY, Readiness.UNMAPPED) and card.hardware:
            names: dict[int | None, str] = {None: TIME_SLICED}
            if card.hardware.mig:
                names = {k.profile_id: k.name for k in card.hardware.types}
                names.update((piece.profile_id, piece.profile) for piece in card.hardware.slices)
                names.pop(None, None)
            for profile in sorted(names, key=lambda profile: profile or 0):
                for pool in _of_profile(view, card, profile, names[profile], missing):
                    pools[card.address, profile, pool.size] = pool
    # An mdev keeps the ID of a slice that is destroyed, and so takes the next one with that ID.
    blocked = {
        pool.card.address for pool in pools.values() if pool.supply < pool.seats and not pool.size
    }
    return {
        key: replace(pool, suspect=True)
        if key[0] in blocked and pool.spare and not pool.size
        else pool
        for key, pool in pools.items()
    }


def _of_profile(
    view: JoinedHost, card: Card, profile: int | None, name: str, missing: Sequence[MissingVgpu]
) -> Iterator[Pool]:
    assert card.hardware
    hardware, places = card.hardware, card.hardware.places_for(profile)
    kinds = [kind for kind in hardware.types if kind.profile_id == profile]
    slices = tuple(piece for piece in hardware.slices if piece.profile_id == profile)
    bare = Pool(card, name, 0, slices, places, places, (), (), None)
    if not hardware.is_shared(profile):
        yield _filled(view, bare, kinds)
        return
    sizes = {kind.id: size for kind in kinds if (size := hardware.size(kind))}
    per_slice = {hardware.size(kind): kind.per_slice for kind in kinds}
    in_use = hardware.sizes_in_use(mdev for vf in view.on(card) for mdev in vf.actives)
    given = Counter({size: in_use[profile, size] for size in per_slice})
    sized = [
        _filled(
            view,
            replace(bare, size=size, most=places * per_slice[size]),
            [kind for kind in kinds if sizes.get(kind.id) == size],
        )
        for size in sorted(set(sizes.values()))
    ]
    *firm, mapped = _demands(view, card, sizes, missing)
    spread = _spread_seats(sized, per_slice, places)
    for wanted in (*firm, spread, mapped):
        while given.total() < places and (
            short := [size for size in wanted if wanted[size] > given[size] * per_slice[size]]
        ):
            given[min(short, key=lambda size: (given[size], -wanted[size], size))] += 1
    sized = [
        replace(pool, seats=given[pool.size] * per_slice[pool.size], is_spread=pool.size in spread)
        for pool in sized
    ]
    leaving = {pool.size for pool in sized if _loses_some(view, pool)}
    # The driver's answer is about the card as it is, before the other sizes have made room.
    yield from (replace(pool, spare=None) if leaving - {pool.size} else pool for pool in sized)
    if profile is not None:
        yield replace(bare, seats=places - given.total())


def _spread_seats(sized: Sequence[Pool], per_slice: dict[int, int], places: int) -> Counter[int]:
    """By size, the seats on its slices, where its vGPUs are known to be on more than they need.

    An empty slice would take any size, so there is none if the driver refuses one. Those that
    the count leaves over are then with the sizes that still have room.
    """
    least = {pool.size: math.ceil(len(pool.mdevs) / per_slice[pool.size]) for pool in sized}
    over, seats = places - sum(least.values()), Counter[int]()
    if over > 0 and any(pool.spare is False for pool in sized):
        roomy = [pool for pool in sized if pool.spare and len(pool.mdevs) > least[pool.size]]
        for pool in roomy:
            seems_full = len(pool.mdevs) % per_slice[pool.size] == 0
            if more := over if len(roomy) == 1 else int(seems_full):
                held = min(least[pool.size] + more, len(pool.mdevs))
                seats[pool.size] = held * per_slice[pool.size]
    return seats


def _loses_some(view: JoinedHost, pool: Pool) -> bool:
    stale = any(m.vf and m.type != view.vfs[m.vf].type for m in pool.idle)
    return stale or (bool(pool.idle) and pool.renew)


def _demands(
    view: JoinedHost, card: Card, sizes: dict[str, int], missing: Sequence[MissingVgpu]
) -> Iterator[Counter[int]]:
    """vGPUs by size: those that must stay, then lost ones, claims, refugees, pins, the mapping."""
    vfs = view.on(card)
    active = [(vf, mdev) for vf in vfs for mdev in vf.actives]
    lost = [item for item in missing if item.vf in vfs and not item.obstacle]
    empty = [
        vf
        for vf in vfs
        if vf.reported_by_nova and not vf.active and all(m.vf is not vf for m in lost)
    ]
    idle = [(vf, mdev) for vf, mdev in active if view.may_take(mdev)]
    tiers: tuple[list[str | None], ...] = (
        [mdev.type for vf, mdev in active if (vf, mdev) not in idle],
        [item.type for item in lost],
        [vf.type for vf in empty if vf.allocated],
        [item.type for item in missing if item.refuge is card],
        [mdev.type for vf, mdev in idle if mdev.type == vf.type],
        [
            *(vf.type for vf in empty if vf.changeable and not vf.busy),
            *(vf.type for vf, mdev in idle if vf.reported_by_nova and mdev.type != vf.type),
        ],
    )
    wanted: Counter[str] = Counter()
    for number, tier in enumerate(tiers):
        for kind in (kind for kind in tier if kind and kind in sizes):
            for_a_server = number < 4
            if for_a_server or wanted[kind] < view.mapping.caps.get(kind, len(vfs) + 1):
                wanted[kind] += 1
        yield Counter(sizes[kind] for kind in wanted.elements())


def _filled(view: JoinedHost, pool: Pool, types: list[VgpuType]) -> Pool:
    kinds, vfs = {kind.id for kind in types}, view.on(pool.card)
    mdevs = tuple(mdev for vf in vfs for mdev in vf.actives if mdev.type in kinds)
    answers = [
        count
        for vf in vfs
        for kind, count in (vf.available or {}).items()
        if kind in kinds and (vf.is_card or not vf.active)
    ]
    idle = tuple(filter(view.may_take, mdevs))
    return replace(pool, mdevs=mdevs, idle=idle, spare=any(answers) if answers else None)
