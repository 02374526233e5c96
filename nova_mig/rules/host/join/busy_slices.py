"""One card's slices as a layout, and which of them must stay."""

from collections import Counter
from dataclasses import dataclass, field, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu, Slice, VgpuParent
from nova_mig.model.host import Host
from nova_mig.model.layout import Layout, Profile, SlicePosition
from nova_mig.rules.host.join import awaited
from nova_mig.rules.host.join.allotment import Allotment
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.state import JoinedHost, VfState
from nova_mig.rules.slices import solver


@dataclass(frozen=True)
class CardLayout:
    profiles: tuple[Profile, ...]
    now: Layout
    holders: dict[
        SlicePosition, tuple[str, ...]
    ]  # The servers that hold, or may hold, each busy slice.
    in_use: Counter[int]  # By profile ID. Fewer than are busy, where the driver does not tell.
    needed: Counter[int] = field(default_factory=Counter)  # By servers, whether or not they exist.
    waiting: tuple[str, ...] = ()  # The servers of the profiles of which there are too few.

    @property
    def busy(self) -> Layout:
        return frozenset(self.holders)

    def solve(self, target: solver.Counts) -> Layout | None:
        """Where it matters, in positions that leave room for the slices that servers wait for."""
        found = solver.solve(self.profiles, self.now, self.busy, target)
        if found is None or self.admits(found):
            return found
        return next(filter(self.admits, solver.placements(self.profiles, self.busy, target)), found)

    def in_the_way(self, target: solver.Counts) -> Layout:
        """The fewest busy slices that have to go before the target fits."""
        if self.solve(target) is not None:
            return frozenset()
        layouts = solver.placements(self.profiles, solver.NOTHING, target)
        return min((self.busy - layout for layout in layouts), key=len, default=frozenset())

    def toward(self, target: solver.Counts) -> Layout | None:
        return solver.toward(self.profiles, self.now, self.busy, target)

    def admits(self, layout: Layout) -> bool:
        """Safety rule 11: whether it has the slices that servers wait for, or room for them."""
        if self.needed <= solver.counts(layout):
            return True
        return self._served(layout) >= self._served(self.busy)

    def _served(self, layout: Layout) -> int:
        """The compute units that servers could get beside these slices."""
        units = {profile.id: profile.compute_units for profile in self.profiles}
        served = self.needed & solver.counts(self._beside(layout))
        return sum(units[key] for key in served.elements())

    def _beside(self, layout: Layout) -> Layout:
        return solver.nearest(self.profiles, self.now, layout, self.needed)

    def for_servers(self, fixed: Layout) -> Layout:
        """The slices that servers need, with the present ones that are not in their way."""
        if self._served(self.now) >= self._served(fixed):
            return self._beside(self.now)
        return solver.with_slices(self.profiles, self.now, fixed, self._beside(fixed))

    def servers(self, places: Layout) -> tuple[str, ...]:
        return tuple(sorted({name for place in places for name in self.holders.get(place, ())}))


@dataclass(frozen=True)
class _Claim:
    profiles: set[int | None]
    servers: tuple[str, ...]
    is_open: bool = False  # It has no vGPU yet, and no nova-compute runs that could make one.


def _profiles_needed(card: Card, allotted: Allotment, vf: VfState) -> set[int | None]:
    """The profiles that this VF's server may be using. None means that it could be any."""
    assert card.hardware
    kinds = {lost.type for lost in allotted.missing if lost.vf is vf} or {
        vf.active.type if vf.active else vf.type if vf.tells_its_type else None
    }
    return {found.profile_id if (found := card.hardware.type(kind)) else None for kind in kinds}


def of(view: JoinedHost, allotted: Allotment, card: Card) -> CardLayout:
    """Safety rule 1. The driver names the slice of a running guest only."""
    assert card.hardware
    slices = card.hardware.slices
    running = {uuid: piece for piece in slices for uuid in piece.guests}
    holders: dict[SlicePosition, tuple[str, ...]] = {piece.place: () for piece in running.values()}
    in_use = solver.counts(holders)
    claims = [_Claim({None}, (lost.domain.uuid,)) for lost in allotted.missing if lost.vf is None]
    nova_runs = view.host.nova.started_at is not None
    for vf in view.on(card):
        if vf.active and vf.active.uuid in running:
            holders[running[vf.active.uuid].place] += vf.servers
            continue
        is_awaited = any(lost.vf is vf for lost in allotted.missing)
        if vf.busy or is_awaited or (vf.active and (vf.excluded or not view.may_take(vf.active))):
            is_open = not (vf.active or nova_runs)
            claims.append(_Claim(_profiles_needed(card, allotted, vf), vf.servers, is_open))
    in_use.update(key for claim in claims for key in claim.profiles if key is not None)
    owed = awaited.needs(view, allotted.missing, card)
    placed = {name for vf in view.on(card) for name in vf.servers}
    others = (need for need in owed if not placed.issuperset(need.servers))
    claims += [_Claim({need.type.profile_id}, need.servers, not nova_runs) for need in others]

    now = frozenset(piece.place for piece in slices)
    needed = _needed(card, owed, now, frozenset(holders))
    lacking = needed - solver.counts(now)
    idle = frozenset(piece.place for piece in slices if not piece.mdev)
    choosable = [
        claim for claim in claims if lacking and claim.is_open and None not in claim.profiles
    ]
    _hold(holders, idle, [claim for claim in claims if claim not in choosable])
    if choosable:  # They leave their spare slices to the servers that have none.
        best = solver.nearest(card.hardware.profiles, now, frozenset(holders), needed)
        _hold(holders, idle & best, choosable)
    waiting = {name for need in owed if need.type.profile_id in lacking for name in need.servers}
    return CardLayout(card.hardware.profiles, now, holders, in_use, needed, tuple(sorted(waiting)))


def _needed(card: Card, owed: list[awaited.Need], now: Layout, running: Layout) -> Counter[int]:
    """If they cannot all have a slice, the earlier ones."""
    assert card.hardware
    if (whole := awaited.slices(card, owed)) <= solver.counts(now):
        return whole
    served: list[awaited.Need] = []
    for need in owed:
        target = awaited.slices(card, [*served, need]) | solver.counts(running)
        served += [need] if any(solver.placements(card.hardware.profiles, running, target)) else []
    return awaited.slices(card, served)


def _hold(
    holders: dict[SlicePosition, tuple[str, ...]], places: Layout, claims: list[_Claim]
) -> None:
    for claim in claims:
        for place in solver.ordered(places):
            if claim.profiles & {None, place.profile_id}:
                holders[place] = (*holders.get(place, ()), *claim.servers)


def project(host: Host, layouts: dict[PciAddress, Layout], types: set[str]) -> Host:
    """The host with these layouts, and with what the driver would then show for these types."""
    return replace(
        host, gpus=tuple(_project(host, g, layouts.get(g.address), types) for g in host.gpus)
    )


def _project(host: Host, gpu: Gpu, layout: Layout | None, types: set[str]) -> Gpu:
    if gpu.hardware is None or layout is None:
        return gpu
    existing = {piece.place: piece for piece in gpu.hardware.slices}
    slices = tuple(
        existing.get(p) or Slice(-1, p.profile_id, p.profile, p.start, p.size, True, None, None)
        for p in solver.ordered(layout)
    )
    hardware, addresses = replace(gpu.hardware, slices=slices), {vf.address for vf in gpu.vfs}
    active = [mdev for mdev in host.mdevs if mdev.active and mdev.vf in addresses]
    held = list(filter(None, (hardware.type(mdev.type) for mdev in active)))
    every = not gpu.has_mdevs
    kinds = sorted((k for k in hardware.types if every or k.id in types), key=lambda k: k.id)
    in_use = hardware.sizes_in_use(active)
    room = {kind.id: hardware.room_for(kind, held, in_use) for kind in kinds}

    def shown(vf: VgpuParent) -> VgpuParent:
        empty = all(mdev.vf != vf.address for mdev in active)
        whole = vf.address == gpu.address
        return replace(
            vf, available=tuple((k, n if whole else min(n, int(empty))) for k, n in room.items())
        )

    return replace(gpu, vfs=tuple(map(shown, gpu.vfs)), hardware=hardware)
