"""The steps that bring mdevs and providers into agreement with the slices and nova.conf."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Mdev
from nova_mig.model.labels import OUR_PREFIX
from nova_mig.model.placement import Provider
from nova_mig.model.step import Action, SliceOn, Step
from nova_mig.rules.frameworks import vfio
from nova_mig.rules.join import busy_slices, cards, pins
from nova_mig.rules.join.allotment import Allotment
from nova_mig.rules.join.cards import State
from nova_mig.rules.join.state import VfView, View
from nova_mig.rules.nova import retirement
from nova_mig.rules.nova.mapping import DEFINES_MDEVS, GROUPS_FOR_ANY_TYPE

_MOVES = (Action.UNDEFINE, Action.REMOVE, Action.PIN, Action.RESTORE)


def plan(view: View, shares: Allotment) -> list[Step]:
    removals = list(_removals(view, shares))
    losing = {step.vf for step in removals}
    fences = [
        fence
        for vf in view.vfs.values()
        if (fence := _fence(view, shares, vf, vf.address in losing))
    ]
    fences += vfio.fences(view, shares, losing)
    early, late = _restores(view, shares, removals)
    changes = [*_announcements(view, removals), *removals, *late]
    steps = [
        *early,
        *fences,
        *(_servers_first(changes, late) if view.host.nova.starting else changes),
        *_pins(view, shares),
        *_lifts(view, shares, {step.vf for step in fences}),
        *vfio.lifts(view, shares, {step.vf for step in fences}),
        *_retirements(view),
        *_deletions(view),
        *_enlargements(view, shares),
    ]
    pressing = _pressing(view, shares)
    # Nova can send a server to a VF without a vGPU at any moment, so that waits for no build.
    pressing.update(s.vf for s in steps if vfio.is_fill(s) and _is_plain(view, s, losing))
    return [replace(s, urgent=True) if _is_urgent(view, s, pressing) else s for s in steps]


def _servers_first(changes: list[Step], restores: list[Step]) -> list[Step]:
    """The others will wait for nova-compute's start, which a server's missing mdev can fail."""
    kinds = {step.target.type for step in restores if isinstance(step.target, Mdev)}
    needed = [s for s in changes if isinstance(s.target, Mdev) and s.target.type in kinds]
    return [*(replace(s, urgent=True) for s in needed), *(s for s in changes if s not in needed)]


def _is_urgent(view: View, step: Step, pressing: set[PciAddress | None]) -> bool:
    """A VF that gives up its slice can wait for its next pin."""
    if step.vf not in pressing or step.action not in _MOVES:
        return False
    assert step.vf
    vf = view.vfs[step.vf]
    return step.action is not Action.PIN or vf.allocated or vf.vfio


def _is_plain(view: View, fill: Step, losing: set[PciAddress | None]) -> bool:
    assert fill.vf
    return losing.isdisjoint(vf.address for vf in view.on(view.vfs[fill.vf].card))


def _pressing(view: View, shares: Allotment) -> set[PciAddress | None]:
    """The VFs between which a slice must move, because a claim has slipped through."""
    found: set[PciAddress | None] = set()
    waiting = [view.vfs[address] for address in shares.granted - shares.withheld]
    for pool in shares.pools.values():
        claimed = [
            vf.address
            for vf in waiting
            if vf.allocated and not vf.active and shares.pool(vf, vf.type) is pool
        ]
        if claimed and len(claimed) > pool.supply - len(pool.mdevs):
            taken = (m.vf for m in pool.idle if m.vf and not shares.keeps(view.vfs[m.vf], m))
            found.update(claimed, taken)
    return found


def needs_no_mapping(step: Step) -> bool:
    allocated = isinstance(step.target, Provider) and step.target.allocated
    return step.action is Action.DELETE or (step.action is Action.LIFT and allocated)


def capped(view: View, step: Step, *actions: Action) -> str | None:
    """The step's type, if it is one of these actions and the type has max_instances."""
    kind = step.target.type if isinstance(step.target, Mdev) else None
    return kind if step.action in actions and kind in view.mapping.caps else None


def without_pins(view: View, steps: Sequence[Step], kinds: set[str | None]) -> list[Step]:
    held = {step.vf for step in steps if capped(view, step, Action.PIN) in kinds}
    return [s for s in steps if not (s.vf in held and s.action in (Action.PIN, Action.LIFT))]


def leave_out(view: View, steps: Sequence[Step], unwanted: Callable[[Step], bool]) -> list[Step]:
    """With a removal go the pins that count on its room under a cap, whatever their card."""
    crowded = {capped(view, s, Action.REMOVE, Action.UNDEFINE) for s in filter(unwanted, steps)}
    return without_pins(view, [step for step in steps if not unwanted(step)], crowded - {None})


def only_on(view: View, card: PciAddress, steps: Sequence[Step]) -> list[Step]:
    return leave_out(view, steps, lambda s: not s.vf or cards.owner(view.host, s.vf) != card)


def _defines(view: View) -> bool:
    return (view.host.nova.release or 0) >= DEFINES_MDEVS and view.host.can_define


def as_nova_stores(view: View, vf: VfView, uuid: str, kind: str) -> Mdev:
    if vf.vfio:
        return Mdev.on_vf(vf.address, kind)
    for mdev in vf.mdevs:
        if mdev.uuid == uuid:
            return replace(mdev, active=True)
    defined = _defines(view)
    return Mdev(uuid, vf.address, kind, True, defined, defined)


def _starves(view: View, shares: Allotment, vf: VfView, kind: str) -> bool:
    """Whether a new mdev here can cost another VF's provider its offer."""
    pool = shares.pool(vf, kind)
    return any(
        other.provider
        and not other.busy
        and other.address not in shares.granted
        and (other.address in shares.capped or shares.pool(other, other.type) is pool)
        for other in view.vfs.values()
    )


def _restores(view: View, shares: Allotment, removals: list[Step]) -> tuple[list[Step], list[Step]]:
    """Those that can be done at once, and those that must wait for a fence or a removal."""
    early: list[Step] = []
    late: list[Step] = []
    taken = {step.key for step in removals}
    for lost in shares.restored:
        assert lost.vf and lost.type
        pool = shares.pool(lost.vf, lost.type)
        freed = pool is not None and any(mdev.uuid in taken for mdev in pool.idle)
        waits = freed or _starves(view, shares, lost.vf, lost.type)
        mdev = as_nova_stores(view, lost.vf, lost.uuid, lost.type)
        step = Step(Action.RESTORE, mdev, f"server {lost.domain.uuid} names it", settle=waits)
        (late if waits else early).append(step)
    return early, late


def _removal_reason(shares: Allotment, vf: VfView | None, mdev: Mdev) -> str | None:
    if vf is None or not mdev.active:
        return "it is not active, and no domain names it"
    file = "nova-mig.conf" if vf.vfio else "nova.conf"
    if vf.type is None:
        return f"{file} does not map its VF"
    if vf.type != mdev.type:
        return f"{file} maps its VF to {vf.type}"
    if shares.keeps(vf, mdev):
        return None
    if vf.address in shares.capped:
        return "it exceeds max_instances"
    pool = shares.pool(vf, mdev.type)
    if pool and pool.is_crowded_out:
        return "vGPUs of another size need its room"
    if pool is None or pool.has_unbacked or pool.renew:
        return "it may have lost its slice"
    return "a VF that Nova offers needs its room" if vf.vfio else "a server's VF needs its slice"


def _removals(view: View, shares: Allotment) -> Iterator[Step]:
    doomed = [
        (mdev, reason)
        for mdev in filter(view.may_take, view.host.mdevs)
        if (reason := _removal_reason(shares, view.vfs[mdev.vf] if mdev.vf else None, mdev))
    ]
    return removal_steps(doomed)


def removal_steps(doomed: list[tuple[Mdev, str]]) -> Iterator[Step]:
    """Definitions go first. A kill then leaves an mdev, never a definition that stops Nova."""
    for mdev, reason in doomed:
        if mdev.defined:
            yield Step(Action.UNDEFINE, mdev, reason, settle=True)
    for mdev, reason in doomed:
        if mdev.active:
            gone = replace(mdev, defined=False, autostart=False)
            yield Step(Action.REMOVE, gone, reason, settle=True)


def _fence_reason(shares: Allotment, vf: VfView, provider: Provider, losing: bool) -> str | None:
    if vf.card.state is State.NOT_READY:
        return f"its card {vf.card.reason}"
    if vf.drained:
        return "its card is drained"
    if not vf.workable:
        return None
    if vf.type is None:
        return "nova.conf does not map its VF"
    if not vf.right_class:
        return f"nova.conf maps its VF to {vf.resource_class}"
    if vf.address in shares.capped:
        return "it exceeds max_instances"
    if vf.address not in shares.granted:
        return "no slice is left for it"
    if provider.capacity > vf.can_hold:
        return f"it offers {provider.capacity}, but its VF can hold {vf.can_hold} for now"
    return "its VF is about to lose an mdev" if losing else None


def _fence(view: View, shares: Allotment, vf: VfView, losing: bool) -> Step | None:
    provider = vf.provider
    if provider is None or not provider.capacity or vf.busy or vf.excluded:
        return None
    if not (reason := _fence_reason(shares, vf, provider, losing)):
        return None
    step = Step(Action.FENCE, provider, reason)
    deletes = (view.host.nova.release or GROUPS_FOR_ANY_TYPE) >= GROUPS_FOR_ANY_TYPE
    withdrawn = vf.usable and vf.address not in shares.granted
    return _with_losses(step, provider) if deletes and withdrawn else step


def _with_losses(step: Step, provider: Provider) -> Step:
    # Nova and the agent put their own back.
    traits = tuple(t for t in provider.traits if t != "OWNER_NOVA" and not t.startswith(OUR_PREFIX))
    return replace(step, lost_traits=traits, lost_aggregates=provider.aggregates or ())


def _pins(view: View, shares: Allotment) -> Iterator[Step]:
    taken = view.named | {mdev.uuid for mdev in view.host.mdevs}
    active = {mdev.uuid for mdev in view.host.mdevs if mdev.active}
    skipped = shares.withheld | {lost.vf.address for lost in shares.restored if lost.vf}
    wanted = [
        view.vfs[address] for address in sorted(shares.granted - skipped - set(shares.totals))
    ]
    for vf in sorted(wanted, key=lambda vf: not vf.allocated):
        pool = shares.pool(vf, vf.type)
        assert vf.type and pool
        if vf.active and shares.keeps(vf, vf.active):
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
        yield Step(Action.PIN, mdev, reason, settle=_starves(view, shares, vf, vf.type))


def _announcements(view: View, removals: list[Step]) -> Iterator[Step]:
    going = {step.key for step in removals}
    for mdev in view.host.mdevs:
        missed = mdev.active and mdev.uuid in view.host.unlisted and mdev.uuid not in going
        if missed and view.is_ours(mdev):
            yield Step(Action.ANNOUNCE, mdev, "libvirt does not list it")


def _enlargements(view: View, shares: Allotment) -> Iterator[Step]:
    """The slice stays, with its pin and its offer. Only its compute instance is made anew."""
    for card in view.cards.values():
        slices = card.hardware.slices if card.hardware and card.state is State.READY else ()
        for piece in (piece for piece in slices if piece.undersized):
            if piece.place not in busy_slices.of(view, shares, card).busy:
                reason = f"it has only {piece.sms} of its {piece.most_sms} multiprocessors"
                yield Step(Action.CREATE, SliceOn(card.address, piece.place), reason)


def _definition(view: View, mdev: Mdev) -> Iterator[Step]:
    """Finishes a pin that was cut short, or that an older Nova had no use for."""
    if _defines(view) and not mdev.autostart and pins.is_pin(view.host.name, mdev):
        stored = replace(mdev, defined=True, autostart=True)
        yield Step(Action.DEFINE, stored, "this Nova stores its own mdevs as definitions")


def _lifts(view: View, shares: Allotment, fencing: set[object]) -> Iterator[Step]:
    for vf in view.vfs.values():
        provider = vf.provider
        if not provider or vf.excluded or not (provider.fenced or vf.address in fencing):
            continue
        most = shares.totals.get(vf.address, 1)
        if provider.allocated:
            reason = "a server holds it, and a fence fails migrations"
            yield Step(Action.LIFT, provider, reason, most=most)
        elif vf.address in shares.granted and vf.right_class and not (vf.busy or vf.drained):
            held = provider.inventories[0]
            reserved = vf.address in shares.withheld and not vf.active  # For a missing mdev.
            if (held.total or held.capacity) <= most and not reserved:
                yield Step(Action.LIFT, provider, "its VF has a slice", most=most)


def _retirements(view: View) -> Iterator[Step]:
    for vf in view.vfs.values():
        if (provider := view.orphan(vf)) and vf.workable:
            step = Step(Action.RETIRE, provider, "nova.conf does not map its VF", settle=True)
            yield _with_losses(step, provider)


def _deletions(view: View) -> Iterator[Step]:
    for retired in view.host.tree.retired if view.host.tree else ():
        due = retirement.deletable_at(view.host.nova, retired)
        if due is not None and due <= view.host.observed_at:
            yield Step(Action.DELETE, retired, "Nova's cache no longer holds it")
