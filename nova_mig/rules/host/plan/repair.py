"""The steps that bring mdevs and providers into agreement with the slices and nova.conf."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Vgpu
from nova_mig.model.labels import OUR_PREFIX
from nova_mig.model.placement import Provider
from nova_mig.model.step import Action, SliceOn, Step
from nova_mig.rules.host import frameworks
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join import busy_slices, pins
from nova_mig.rules.host.join.allotment import Allotment
from nova_mig.rules.host.join.cards import Readiness, mapping_file
from nova_mig.rules.host.join.pools import Pool
from nova_mig.rules.host.join.state import JoinedHost, VfState
from nova_mig.rules.nova import retirement
from nova_mig.rules.nova.mapping import DEFINES_MDEVS, GROUPS_FOR_ANY_TYPE

_MOVES = (Action.UNDEFINE, Action.REMOVE, Action.PIN, Action.RESTORE)


def plan(view: JoinedHost, allotted: Allotment) -> list[Step]:
    removals = list(_removals(view, allotted))
    losing: set[object] = {step.vf for step in removals}
    fences = list(_fences(view, allotted, losing))
    early, late = _restores(view, allotted, removals)
    pinning = list(_pins(view, allotted))
    opening = [s for s in pinning if s.vf and _opens_for_a_server(view, allotted, view.vfs[s.vf])]
    changes = [*_announcements(view, removals), *removals, *opening, *late]
    steps = [
        *early,
        *fences,
        *(_servers_first(changes, late) if view.host.nova.starting else changes),
        *(step for step in pinning if step not in opening),
        *_lifts(view, allotted, {step.key for step in fences}),
        *_retirements(view),
        *_deletions(view),
        *_enlargements(view, allotted),
    ]
    pressing = _pressing(view, allotted)
    # Nova can send a server to a VF without a vGPU at any moment, so that waits for no build.
    pressing.update(s.vf for s in steps if vfio.is_fill(s) and _is_plain(view, s, losing))
    return [replace(s, skips_waits=True) if _is_urgent(view, s, pressing) else s for s in steps]


def _servers_first(changes: list[Step], restores: list[Step]) -> list[Step]:
    """The others will wait for nova-compute's start, which a server's missing mdev can fail."""
    kinds = {step.target.type for step in restores if isinstance(step.target, Vgpu)}
    needed = [s for s in changes if isinstance(s.target, Vgpu) and s.target.type in kinds]
    return [
        *(replace(s, skips_waits=True) for s in needed),
        *(s for s in changes if s not in needed),
    ]


def _is_urgent(view: JoinedHost, step: Step, pressing: set[PciAddress | None]) -> bool:
    """A VF that gives up its slice can wait for its next pin."""
    if step.vf not in pressing or step.action not in _MOVES:
        return False
    assert step.vf
    vf = view.vfs[step.vf]
    return step.action is not Action.PIN or vf.allocated or not vf.has_mdevs


def _is_plain(view: JoinedHost, fill: Step, losing: set[object]) -> bool:
    assert fill.vf
    return losing.isdisjoint(vf.address for vf in view.on(view.vfs[fill.vf].card))


def _pressing(view: JoinedHost, allotted: Allotment) -> set[PciAddress | None]:
    """The VFs between which a slice must move, because a claim has slipped through."""
    found: set[PciAddress | None] = set()
    granted = (view.vfs[address] for address in allotted.granted - allotted.withheld)
    waiting = [vf for vf in granted if vf.allocated and not vf.active]
    for pool in allotted.pools.values():
        claimed = [vf.address for vf in waiting if allotted.pool(vf, vf.type) is pool]
        if claimed and len(claimed) > pool.supply - len(pool.mdevs):
            taken = (m.vf for m in pool.idle if m.vf and not allotted.keeps(view.vfs[m.vf], m))
            found.update(claimed, taken)
    return found


def _defines(view: JoinedHost) -> bool:
    return (view.host.nova.release or 0) >= DEFINES_MDEVS and view.host.can_define


def as_nova_stores(view: JoinedHost, vf: VfState, uuid: str, kind: str) -> Vgpu:
    if not vf.has_mdevs:
        return Vgpu.on_vf(vf.address, kind)
    for mdev in vf.mdevs:
        if mdev.uuid == uuid:
            return replace(mdev, active=True)
    defined = _defines(view)
    return Vgpu(uuid, vf.address, kind, True, defined, defined)


def _starves(view: JoinedHost, allotted: Allotment, vf: VfState, kind: str) -> bool:
    """Whether a new mdev here can cost another VF's provider its offer."""
    pool = allotted.pool(vf, kind)
    rivals = [other for other in view.on(vf.card) if allotted.pool(other, other.type) is pool]
    return any(
        other.provider and not other.busy and other.address not in allotted.granted
        for other in itertools.chain(rivals, map(view.vfs.__getitem__, allotted.capped))
    )


def _restores(
    view: JoinedHost, allotted: Allotment, removals: list[Step]
) -> tuple[list[Step], list[Step]]:
    """Those that can be done at once, and those that must wait for a fence or a removal."""
    early: list[Step] = []
    late: list[Step] = []
    taken = {step.key for step in removals}
    for lost in allotted.restored:
        assert lost.vf and lost.type
        pool = allotted.pool(lost.vf, lost.type)
        freed = pool is not None and any(mdev.uuid in taken for mdev in pool.idle)
        waits = freed or _starves(view, allotted, lost.vf, lost.type)
        mdev = as_nova_stores(view, lost.vf, lost.uuid, lost.type)
        step = Step(Action.RESTORE, mdev, f"server {lost.domain.uuid} names it", needs_settle=waits)
        (late if waits else early).append(step)
    return early, late


def _removal_reason(allotted: Allotment, vf: VfState | None, mdev: Vgpu) -> str | None:
    if vf is None or not mdev.active:
        return "it is not active, and no domain names it"
    file = mapping_file(vf.has_mdevs)
    if vf.type is None:
        return f"{file} does not map its VF"
    if vf.type != mdev.type:
        return f"{file} maps its VF to {vf.type}"
    if allotted.keeps(vf, mdev):
        return None
    if vf.address in allotted.capped:
        return "it exceeds max_instances"
    pool = allotted.pool(vf, mdev.type)
    if pool and pool.is_crowded_out:
        return "vGPUs of another size need its room"
    if pool is None or pool.has_unbacked or pool.renew:
        return "it may have lost its slice"
    if vf.has_mdevs:
        return "the VF of a server, or one with labels, needs its slice"
    return "a VF that Nova offers needs its room"


def _removals(view: JoinedHost, allotted: Allotment) -> Iterator[Step]:
    doomed = [
        (mdev, reason)
        for mdev in filter(view.may_take, view.host.mdevs)
        if (reason := _removal_reason(allotted, view.vfs[mdev.vf] if mdev.vf else None, mdev))
    ]
    return removal_steps(view, doomed)


def removal_steps(view: JoinedHost, doomed: list[tuple[Vgpu, str]]) -> Iterator[Step]:
    """Definitions go first. A kill then leaves an mdev, never a definition that stops Nova."""
    for mdev, reason in doomed:
        if mdev.defined:
            yield Step(Action.UNDEFINE, mdev, reason, needs_settle=True)
    going = {mdev for mdev, _ in doomed}
    for uuid in dict.fromkeys(mdev.uuid for mdev, _ in doomed if mdev.defined):
        for twin in view.twins(uuid) if view.host.can_define else ():
            if twin.active and twin.defined and twin not in going:
                reason = "libvirt undefines a UUID on all of its VFs"
                yield Step(Action.DEFINE, replace(twin, autostart=True), reason)
    for mdev, reason in doomed:
        if mdev.active:
            gone = replace(mdev, defined=False, autostart=False)
            yield Step(Action.REMOVE, gone, reason, needs_settle=True)


def _fences(view: JoinedHost, allotted: Allotment, losing: set[object]) -> Iterator[Step]:
    deletes = (view.host.nova.release or GROUPS_FOR_ANY_TYPE) >= GROUPS_FOR_ANY_TYPE
    for offer in view.offers:
        if not (offer.may_fence and offer.is_open):
            continue
        if reason := frameworks.of(offer).why_fence(view, allotted, offer, losing):
            step = offer.fence(reason)
            withdrawn = all(
                vf.reported_by_nova and vf.address not in allotted.granted for vf in offer.vfs
            )
            follows = deletes and offer.card.has_mdevs
            yield _with_losses(step, offer.provider) if follows and withdrawn else step


def _with_losses(step: Step, provider: Provider) -> Step:
    # Nova and the agent put their own back.
    traits = tuple(t for t in provider.traits if t != "OWNER_NOVA" and not t.startswith(OUR_PREFIX))
    return replace(step, lost_traits=traits, lost_aggregates=provider.aggregates or ())


def _opens(view: JoinedHost, allotted: Allotment, vf: VfState) -> bool:
    """Whether its size has no slice yet, beside a size that has.

    Such a vGPU is made first, since the driver may put the other size on the empty slice.
    """
    own = allotted.pool(vf, vf.type)
    if not (own and own.size and own.slices):
        return False
    sizes = [pool for pool in allotted.pools_on(vf.card).values() if pool.slices == own.slices]
    seated = {pool.size for pool in sizes if _is_seated(view, allotted, pool)}
    return bool(seated) and own.size not in seated


def _is_seated(view: JoinedHost, allotted: Allotment, pool: Pool) -> bool:
    """Whether it has an mdev that stays, or that comes back for a server."""
    restored = (allotted.pool(lost.vf, lost.type) for lost in allotted.restored if lost.vf)
    return any(other is pool for other in restored) or any(
        mdev not in pool.idle or (mdev.vf and allotted.keeps(view.vfs[mdev.vf], mdev))
        for mdev in pool.mdevs
    )


def _opens_for_a_server(view: JoinedHost, allotted: Allotment, vf: VfState) -> bool:
    return vf.allocated and _opens(view, allotted, vf)


def _pins(view: JoinedHost, allotted: Allotment) -> Iterator[Step]:
    taken = view.named | {mdev.uuid for mdev in view.host.mdevs}
    active = {mdev.uuid for mdev in view.host.mdevs if mdev.active}
    skipped = allotted.withheld | {lost.vf.address for lost in allotted.restored if lost.vf}
    wanted = [
        view.vfs[address] for address in sorted(allotted.granted - skipped - set(allotted.totals))
    ]
    for vf in sorted(wanted, key=lambda vf: (not vf.allocated, not _opens(view, allotted, vf))):
        pool = allotted.pool(vf, vf.type)
        assert vf.type and pool
        if vf.active and allotted.keeps(vf, vf.active):
            yield from _definition(view, vf.active)
            continue
        uuid = pins.derive(view.host.name, vf.address, vf.type, taken, pool.mark)
        reason = f"a {pool.unit} {'fits' if pool.size else 'is free'}"
        if vf.allocated:
            # Nova would give its server a definition that it finds here, active or not.
            found = (m.uuid for m in vf.mdevs if m.type == vf.type and m.uuid not in active)
            uuid = next(found, uuid)
            reason = f"server {', '.join(vf.servers)} needs a {pool.unit} there"
        mdev = as_nova_stores(view, vf, uuid, vf.type)
        yield Step(Action.PIN, mdev, reason, needs_settle=_starves(view, allotted, vf, vf.type))


def _announcements(view: JoinedHost, removals: list[Step]) -> Iterator[Step]:
    going = {step.key for step in removals}
    for mdev in view.host.mdevs:
        missed = mdev.active and mdev.uuid in view.host.unlisted and mdev.uuid not in going
        if missed and view.is_ours(mdev):
            yield Step(Action.ANNOUNCE, mdev, "libvirt does not list it")


def _enlargements(view: JoinedHost, allotted: Allotment) -> Iterator[Step]:
    """The slice stays, with its pin and its offer. Only its compute instance is made anew."""
    for card in view.cards.values():
        slices = card.hardware.slices if card.hardware and card.state is Readiness.READY else ()
        for piece in (piece for piece in slices if piece.undersized):
            if piece.place not in busy_slices.of(view, allotted, card).busy:
                reason = f"it has only {piece.sms} of its {piece.most_sms} multiprocessors"
                yield Step(Action.CREATE, SliceOn(card.address, piece.place), reason)


def _definition(view: JoinedHost, mdev: Vgpu) -> Iterator[Step]:
    """Finishes a pin that was cut short, or that an older Nova had no use for."""
    if _defines(view) and not mdev.autostart and pins.is_pin(view.host.name, mdev):
        stored = replace(mdev, defined=True, autostart=True)
        yield Step(Action.DEFINE, stored, "this Nova stores its own mdevs as definitions")


def _lifts(view: JoinedHost, allotted: Allotment, fencing: set[str]) -> Iterator[Step]:
    """Takes the providers that this plan fences first."""
    for offer in view.offers:
        provider, rules = offer.provider, frameworks.of(offer)
        if offer.excluded or not (offer.is_fenced or provider.uuid in fencing):
            continue
        held = "a server holds it, and a fence fails migrations"
        reason = held if provider.allocated and not (offer.is_by_card or offer.spares_use) else None
        if reason := reason or rules.why_lift(view, allotted, offer):
            yield Step(Action.LIFT, provider, reason, most=rules.true_total(allotted, offer))
        elif provider.capacity < offer.spared:
            yield Step(Action.LIFT, provider, held, most=0)


def _retirements(view: JoinedHost) -> Iterator[Step]:
    for vf in view.vfs.values():
        if (provider := view.orphan(vf)) and vf.changeable:
            step = Step(Action.RETIRE, provider, "nova.conf does not map its VF", needs_settle=True)
            yield _with_losses(step, provider)


def _deletions(view: JoinedHost) -> Iterator[Step]:
    for retired in view.host.tree.retired if view.host.tree else ():
        due = retirement.deletable_at(view.host.nova, retired)
        if due is not None and due <= view.host.observed_at:
            yield Step(Action.DELETE, retired, "Nova's cache no longer holds it")
        elif retirement.names_too_early_a_time(view.host.nova, retired):
            yield Step(Action.LABEL, retired, "it must be kept for longer than its name says")
