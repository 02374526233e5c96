"""One card's slices as a layout, and which of them must stay."""

from collections import Counter
from dataclasses import dataclass, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu, Slice, VgpuParent
from nova_mig.model.host import Host
from nova_mig.model.layout import Layout, Profile, SlicePosition
from nova_mig.rules.join.allotment import Allotment
from nova_mig.rules.join.cards import Card
from nova_mig.rules.join.state import JoinedHost, VfState
from nova_mig.rules.layouts import solver


@dataclass(frozen=True)
class CardLayout:
    profiles: tuple[Profile, ...]
    now: Layout
    holders: dict[
        SlicePosition, tuple[str, ...]
    ]  # The servers that hold, or may hold, each busy slice.
    in_use: Counter[int]  # By profile ID. Fewer than are busy, where the driver does not tell.

    @property
    def busy(self) -> Layout:
        return frozenset(self.holders)

    def solve(self, target: solver.Counts) -> Layout | None:
        return solver.solve(self.profiles, self.now, self.busy, target)

    def toward(self, target: solver.Counts) -> Layout | None:
        return solver.toward(self.profiles, self.now, self.busy, target)

    def servers(self, places: Layout) -> tuple[str, ...]:
        return tuple(sorted({name for place in places for name in self.holders.get(place, ())}))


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
    claims: list[tuple[set[int | None], tuple[str, ...]]] = [
        ({None}, (lost.domain.uuid,)) for lost in allotted.missing if lost.vf is None
    ]
    for vf in view.on(card):
        if vf.active and vf.active.uuid in running:
            holders[running[vf.active.uuid].place] += vf.servers
            continue
        awaited = any(lost.vf is vf for lost in allotted.missing)
        if vf.busy or awaited or (vf.active and (vf.excluded or not view.may_take(vf.active))):
            claims.append((_profiles_needed(card, allotted, vf), vf.servers))
    for needed, servers in claims:
        in_use.update(key for key in needed if key is not None)
        for piece in slices:
            if not piece.mdev and needed & {None, piece.profile_id}:
                holders[piece.place] = (*holders.get(piece.place, ()), *servers)
    return CardLayout(card.hardware.profiles, frozenset(p.place for p in slices), holders, in_use)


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
    every = not gpu.framework.nova_sets_types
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
