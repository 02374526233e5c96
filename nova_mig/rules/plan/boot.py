"""What to bring back after a reboot, with or without Placement."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Hardware, Mdev
from nova_mig.model.last_seen import SeenCard
from nova_mig.model.layout import Place
from nova_mig.model.step import Action, Step
from nova_mig.rules.assessment import Assessment
from nova_mig.rules.checks.servers import missing_mdev
from nova_mig.rules.frameworks import vfio
from nova_mig.rules.join import cards, pools
from nova_mig.rules.join.cards import Card, State
from nova_mig.rules.join.pools import PoolKey
from nova_mig.rules.join.state import VfView, View
from nova_mig.rules.plan import repair


def wanted_cards(result: Assessment) -> Iterator[tuple[Card, SeenCard]]:
    """The remembered cards that a server, or nova.conf, still counts on. Servers' first."""
    view, last = result.view, result.host.last_seen
    serving = {cards.owner(view.host, mdev.vf) for mdev in last.mdevs if mdev.uuid in view.named}
    for seen in sorted(last.cards, key=lambda seen: seen.address not in serving):
        card = view.cards.get(seen.address)
        if card is None or card.gpu is None or card.state in (State.FOREIGN, State.UNSUPPORTED):
            continue
        # A card without VFs does not show whether the type without addresses would take it.
        kinds = {m.type for m in last.mdevs if cards.owner(view.host, m.vf) == card.address}
        mapped = card.state is not State.UNMAPPED or view.mapping.default_type in kinds
        drained = view.host.intents and view.host.intents.drain(card.address)
        if (mapped and not drained) or card.address in serving:
            yield card, seen


def awaited(result: Assessment, *, slices: bool) -> str | None:
    """What is still starting, as far as can be told. With slices, others make those too."""
    if result.host.domains is None:
        return "libvirt"
    lost = {vf.card.address for missing in result.shares.missing if (vf := missing.vf)}
    for card, seen in wanted_cards(result):
        gpu = card.gpu
        if gpu is None or gpu.driver not in (None, cards.DRIVER):
            continue
        # A T4 has no VFs to wait for, and is a parent once the vGPU manager has taken it up.
        unregistered = gpu.has_typeless_vfs or not (seen.needs_vfs or gpu.vfs)
        if gpu.driver is None or gpu.fault or unregistered:
            return f"the driver of {card.address}"
        ready = (
            [piece for piece in card.hardware.slices if piece.can_start] if card.hardware else []
        )
        enough = len(seen.slices) if card.address in lost else min(1, len(seen.slices))
        if slices and (not gpu.vfs or len(ready) < enough):
            return f"the VFs and slices of {card.address}"
    return None


def lacking_slices(hardware: Hardware, seen: SeenCard, begun: bool) -> list[Place]:
    """Slices that someone else has made are that someone's layout, and get no additions."""
    present = {(piece.profile_id, piece.start): piece for piece in hardware.slices}
    wanted = {(piece.profile_id, piece.start): piece for piece in seen.slices}
    if present and not (begun and set(present) <= set(wanted)):
        return []
    return [s for key, s in wanted.items() if key not in present or not present[key].can_start]


def plan(result: Assessment, failed: Sequence[Step] = ()) -> tuple[Step, ...]:
    """Servers' mdevs, then the usual repair or else the former pins, then what would stop Nova."""
    view = result.view
    if result.host.domains is None:
        return ()
    free = Counter({key: p.supply - len(p.mdevs) for key, p in result.shares.pools.items()})
    restores = list(_restores(result, free))
    usual = result.host.tree is not None and not result.doubt
    spoilt = {cards.owner(view.host, step.vf) for step in failed if step.vf}
    blind = (*filter(vfio.is_fill, result.steps), *_pins(result, free))
    repair = result.steps if usual or result.doubt else blind
    repair = tuple(s for s in repair if not (s.vf and cards.owner(view.host, s.vf) in spoilt))
    phases: list[Sequence[Step]] = [restores, repair, list(_unstartable(view))]
    if result.host.nova.started_at is not None:
        # Beside a running Nova, only Placement knows which VFs are promised to other servers.
        phases = [repair] if usual else [restores]
    done = {(step.action, step.key) for step in failed}
    due = (tuple(s for s in phase if (s.action, s.key) not in done) for phase in phases)
    return next(filter(None, due), ())


def with_outages(result: Assessment) -> Assessment:
    """Without Placement an audit says nothing of servers, but a missing mdev needs no Placement."""
    if result.host.tree is not None:
        return result
    outages = (missing_mdev(lost, False, True) for lost in result.shares.missing)
    return replace(result, findings=(*outages, *result.findings))


def _take(free: Counter[PoolKey], vf: VfView, kind: str) -> bool:
    key = pools.key(vf.card, kind)
    if key is None or free[key] <= 0:
        return False
    free[key] -= 1
    return True


def _restores(result: Assessment, free: Counter[PoolKey]) -> Iterator[Step]:
    for lost in result.shares.missing:
        if lost.vf and lost.type and not lost.obstacle and _take(free, lost.vf, lost.type):
            mdev = repair.as_nova_stores(result.view, lost.vf, lost.uuid, lost.type)
            yield Step(Action.RESTORE, mdev, f"server {lost.domain.uuid} names it", local=True)


def _pins(result: Assessment, free: Counter[PoolKey]) -> Iterator[Step]:
    """The idle mdevs that the host had. None may stand where a server's has yet to come back."""
    view = result.view
    if any(lost.vf is None for lost in result.shares.missing):
        return
    waiting = {lost.vf.card.address for lost in result.shares.missing if lost.vf}
    taken = view.named | {mdev.uuid for mdev in view.host.mdevs if mdev.active}
    counted = Counter(mdev.type for mdev in view.host.mdevs if mdev.active)
    filled: set[PciAddress] = set()
    former = [(m.uuid, m.vf, m.type) for m in view.host.mdevs]
    former += [(m.uuid, m.vf, m.type) for m in view.host.last_seen.mdevs]
    for uuid, address, kind in former:
        vf = view.vfs.get(address) if address else None
        if vf is None or vf.vfio or vf.is_card:
            continue
        if vf.address in filled or vf.card.address in waiting or uuid in taken:
            continue
        fits = vf.workable and vf.usable and vf.type == kind and not (vf.busy or vf.active)
        room = counted[kind] < view.mapping.caps.get(kind, counted[kind] + 1)
        if fits and room and _take(free, vf, kind):
            taken.add(uuid)
            filled.add(vf.address)
            counted[kind] += 1
            mdev = repair.as_nova_stores(view, vf, uuid, kind)
            yield Step(Action.PIN, mdev, "it was there before the boot", local=True)


def _unstartable(view: View) -> Iterator[Step]:
    """From Nova 30, one inactive definition that cannot start stops nova-compute."""

    def doomed(mdev: Mdev) -> bool:
        vf = view.vfs[mdev.vf] if mdev.vf else None
        unready = vf is not None and vf.card.state is State.NOT_READY and not vf.excluded
        ours = view.is_ours(mdev) or (unready and mdev.type.startswith(cards.TYPE_PREFIX))
        return ours and not mdev.active and mdev.uuid not in view.named

    for mdev in view.host.mdevs:
        if all(doomed(twin) for twin in view.host.mdevs if twin.uuid == mdev.uuid):
            yield Step(Action.UNDEFINE, mdev, "it cannot start, and no domain names it", local=True)
