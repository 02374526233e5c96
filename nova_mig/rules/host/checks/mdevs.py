"""Findings about idle mdevs and definitions."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.gpu import Vgpu
from nova_mig.model.step import Action
from nova_mig.rules.host.join.cards import Readiness
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.join.state import JoinedHost, VfState
from nova_mig.rules.words import count


def check(case: PlannedHost) -> Iterator[Finding]:
    view = case.view
    active = {mdev.uuid for mdev in view.host.mdevs if mdev.active}
    for mdev in filter(view.is_ours, view.host.mdevs):
        vf = view.vfs[mdev.vf] if mdev.vf else None
        if not mdev.active:
            if mdev.uuid in active or mdev.uuid not in view.named:
                yield _stale_definition(case, mdev)
        elif (
            vf and vf.address in view.mdev_vfs and mdev.type != vf.type and _is_idle(view, vf, mdev)
        ):
            yield _stale(case, vf, mdev)
    yield from _over_slices(case)
    yield from _over_caps(case)
    yield from _unfinished(case)


def _is_idle(view: JoinedHost, vf: VfState, mdev: Vgpu) -> bool:
    """A card without VFs can have one beside its servers' own."""
    opened = vf.card.hardware.open_mdevs if vf.card.hardware else ()
    return not vf.busy or (vf.is_card and mdev.uuid not in (*view.named, *opened))


def _stale(case: PlannedHost, vf: VfState, mdev: Vgpu) -> Finding:
    cause = (
        f"nova.conf maps it to {vf.type}, so Nova cannot offer it"
        if vf.type
        else "nova.conf does not map it, so the mdev keeps a slice from the mapped VFs"
    )
    automatic = case.view.may_take(mdev)
    why = "The card is busy" if vf.busy else "Its UUID is also defined elsewhere"
    return Finding(
        "mdev-stale",
        Severity.ERROR,
        vf.address,
        f"{vf.address} holds an idle {mdev.type} mdev, but {cause}.",
        "nova-mig apply removes the mdev."
        if automatic
        else f"{why}. Run mdevctl stop -u {mdev.uuid}.",
        automatic=automatic,
        vfs=(vf.address,),
    )


def _stale_definition(case: PlannedHost, mdev: Vgpu) -> Finding:
    started = case.plans(Action.PIN, mdev.vf) and any(
        step.action is Action.PIN and step.key == mdev.uuid for step in case.steps
    )
    if started:
        fix = "nova-mig apply starts it for the server that holds the VF."
    elif case.view.may_take(mdev):
        fix = "nova-mig apply undefines it."
    else:
        parent = f" -p {mdev.vf}" if mdev.vf else ""
        fix = f"A busy VF is involved. If it can go, run mdevctl undefine -u {mdev.uuid}{parent}."
    return Finding(
        "definition-stale",
        Severity.ERROR,
        mdev.vf or mdev.uuid,
        f"The {mdev.type} mdev {mdev.uuid} is defined on {mdev.vf or 'a lost parent'}, but not "
        "active or in use there. Nova can count it as capacity, and from release 30 does not "
        "start unless the definition does.",
        fix,
        automatic=started or case.view.may_take(mdev),
        vfs=(mdev.vf,) if mdev.vf else (),
    )


def _surplus(
    case: PlannedHost, subject: str, message: str, vfs: list[VfState], manual: str
) -> Finding:
    automatic = any(case.plans(Action.REMOVE, vf.address) for vf in vfs)
    servers = tuple(sorted({server for vf in vfs for server in vf.servers}))
    return Finding(
        "mdev-surplus",
        Severity.ERROR,
        subject,
        message + (f" Servers among them: {', '.join(servers)}." if servers else ""),
        "nova-mig apply removes idle ones, and pins what fits." if automatic else manual,
        automatic=automatic,
        vfs=tuple(dict.fromkeys(vf.address for vf in vfs)),
        servers=servers,
    )


def _over_slices(case: PlannedHost) -> Iterator[Finding]:
    for pool in case.allotted.pools.values():
        if pool.has_unbacked and not pool.is_crowded_out and pool.card.state is Readiness.READY:
            spare = ", and one slice is still free" if pool.spare and not pool.size else ""
            has_mdevs = pool.card.has_mdevs
            stop = "mdevctl stop -u UUID" if has_mdevs else "write 0 to current_vgpu_type"
            yield _surplus(
                case,
                pool.card.address,
                f"{pool.card.address} has {count(len(pool.mdevs), 'mdev')} for "
                f"{count(pool.seats, pool.unit)}{spare}. At least one has lost "
                "its slice, and a server cannot start on it.",
                [case.view.vfs[mdev.vf] for mdev in pool.mdevs if mdev.vf],
                "Create any slice that is missing. Then stop each of these mdevs that no running "
                f"server uses ({stop}), and run nova-mig apply to restore them.",
            )


def _over_caps(case: PlannedHost) -> Iterator[Finding]:
    for kind, cap in case.view.mapping.caps.items():
        vfs = [vf for vf in case.view.vfs.values() for m in vf.actives if m.type == vf.type == kind]
        if len(vfs) > cap:
            yield _surplus(
                case,
                kind,
                f"The host has {len(vfs)} {kind} mdevs, but max_instances is {cap}, so Nova "
                "drops every provider of the type.",
                vfs,
                f"Raise max_instances to {len(vfs)}, or move servers away.",
            )


def _unfinished(case: PlannedHost) -> Iterator[Finding]:
    undefined = {step.key for step in case.steps if step.action is Action.UNDEFINE}
    for card in case.view.cards.values():
        vfs = tuple(vf.address for vf in case.view.on(card) if case.plans(Action.PIN, vf.address))
        if vfs and card.has_mdevs:
            yield Finding(
                "slice-unpinned",
                Severity.INFO,
                card.address,
                f"{card.address} has {count(len(vfs), 'slice')} still to pin. Nova counts an "
                "unpinned slice once for each empty VF of its type.",
                "nova-mig apply creates an idle mdev on each.",
                automatic=True,
                vfs=vfs,
            )
    for step in case.steps:
        if step.action is Action.DEFINE and step.vf and step.key not in undefined:
            yield Finding(
                "pin-undefined",
                Severity.INFO,
                step.vf,
                f"The pin on {step.vf} is not defined with autostart, as this Nova's own mdevs "
                "are, so Nova would not bring it back after a reboot.",
                "nova-mig apply defines it.",
                automatic=True,
                vfs=(step.vf,),
            )
