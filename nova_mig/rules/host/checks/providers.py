"""Findings about what Placement offers."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timezone

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.placement import Provider, Retired
from nova_mig.model.step import Action
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.join.state import VfState
from nova_mig.rules.host.plan import overdue
from nova_mig.rules.nova import retirement
from nova_mig.rules.words import count


def check(case: PlannedHost) -> Iterator[Finding]:
    yield from _overstated(case)
    for vf in case.view.vfs.values():
        if vf.provider and vf.allocated and case.plans(Action.LIFT, vf.address):
            held = f"server {', '.join(vf.servers)} holds it and cannot migrate"
            yield _stale_fence(vf, held if vf.provider.fenced else "its card has room for more")
        elif (orphan := case.view.orphan(vf)) and vf.changeable:
            yield _orphan(vf, orphan)
        elif vf.provider and vf.changeable and not vf.busy:
            yield from _idle(case, vf, vf.provider)
        elif (
            vf.provider and vf.is_card and vf.reported_by_nova and vf.changeable and vf.right_class
        ):
            yield from _busy_card(case, vf, vf.provider)
    yield from _pending(case)


def _orphan(vf: VfState, provider: Provider) -> Finding:
    cost = "A server sent there" if provider.capacity else "If it is offered again, a server"
    return Finding(
        "provider-orphan",
        Severity.ERROR,
        vf.address,
        f"Placement has a provider for {vf.address}, which nova.conf does not map. {cost} "
        "fails to build or gets no GPU.",
        "nova-mig apply retires the provider.",
        automatic=True,
        vfs=(vf.address,),
    )


def _busy_card(case: PlannedHost, vf: VfState, provider: Provider) -> Iterator[Finding]:
    real = case.allotted.totals.get(vf.address, 0)
    if provider.free and provider.capacity > real:
        yield Finding(
            "capacity-overstated",
            Severity.ERROR,
            vf.address,
            f"Placement offers {provider.capacity} for {vf.address}, but only {real} can be served "
            "there. It has servers, so its provider is not fenced.",
            "Mend the card's other findings. Nova's next update then corrects the total.",
            vfs=(vf.address,),
        )


def _idle(case: PlannedHost, vf: VfState, provider: Provider) -> Iterator[Finding]:
    if provider.fenced and case.plans(Action.LIFT, vf.address):
        yield _stale_fence(vf, "there is a slice for it, which no server can have meanwhile")
    elif provider.fenced:
        granted = vf.address in case.allotted.granted
        cause = "its class or total is out of date" if granted else "no slice is left for it"
        cause = f"its card {vf.card.closed}" if vf.card.closed else cause
        cause = "its card is drained" if vf.drained else cause
        yield Finding(
            "inventory-stale",
            Severity.INFO,
            vf.address,
            f"The provider of {vf.address} is fenced, because {cause}.",
            "None is needed. Nova rewrites or deletes it, or it stays fenced.",
            vfs=(vf.address,),
        )
    elif provider.capacity and (provider.capacity > vf.can_hold or not vf.right_class):
        truth = (
            f"the VF can hold {vf.can_hold}"
            if vf.right_class
            else f"nova.conf maps the VF to {vf.resource_class}"
        )
        yield Finding(
            "inventory-stale",
            Severity.ERROR,
            vf.address,
            f"The provider of {vf.address} offers {provider.capacity} "
            f"{' and '.join(provider.classes)}, but {truth}. A server sent there fails to build "
            "or gets the wrong GPU.",
            "nova-mig apply fences it until it is true again.",
            automatic=True,
            vfs=(vf.address,),
        )


def _stale_fence(vf: VfState, cost: str) -> Finding:
    return Finding(
        "fence-stale",
        Severity.WARNING,
        vf.address,
        f"The provider of {vf.address} is fenced, but {cost}.",
        "nova-mig apply lifts the fence.",
        automatic=True,
        vfs=(vf.address,),
        servers=vf.servers,
    )


def _offer(vf: VfState) -> int:
    """Servers that Placement has promised this VF to, or would."""
    inventories = vf.provider.inventories if vf.provider else ()
    return sum(max(held.capacity, held.used) for held in inventories)


def _overstated(case: PlannedHost) -> Iterator[Finding]:
    allotted, groups = case.allotted, defaultdict(list)
    restoring = {lost.vf.address for lost in allotted.missing if lost.vf}
    capped = {case.view.vfs[address].type for address in allotted.capped}
    for vf in case.view.vfs.values():
        kind = vf.active.type if vf.busy and vf.active else vf.type
        counts = vf.allocated or (vf.right_class and vf.type is not None)
        counts = counts and not (vf.is_card and (vf.busy or vf.address in allotted.granted))
        if (pool := allotted.pool(vf, kind)) and counts and _offer(vf):
            key = (kind, "") if kind in capped else (pool.card.address, pool.unit)
            groups[key].append(vf)
    for (subject, unit), vfs in groups.items():
        kept = [vf for vf in vfs if vf.active and (vf.busy or vf.excluded)]
        served = [vf for vf in vfs if vf.address in allotted.granted or vf in kept]
        unserved = [vf for vf in vfs if vf not in served and vf.address not in restoring]
        doubled = [vf for vf in served if vf.provider and len(vf.provider.consumers) > 1]
        if unserved or doubled:
            yield _overstatement(str(subject), unit, vfs, len(served), unserved + doubled)


def _overstatement(
    subject: str, unit: str, vfs: list[VfState], real: int, surplus: list[VfState]
) -> Finding:
    what = f"the {unit}s of {subject}" if unit else f"{subject}, under max_instances"
    servers = tuple(sorted({s for vf in surplus if vf.provider for s in vf.provider.consumers}))
    automatic = any(not (vf.busy or vf.excluded) for vf in surplus)
    cost = "The surplus draws servers that cannot boot."
    fix = "nova-mig apply fences the surplus, and pins the slices." if automatic else ""
    if excluded := [vf.address for vf in surplus if vf.excluded]:
        fix += (
            f" No slice is kept for the excluded {', '.join(excluded)}, whose provider Nova may "
            "delete. Give it an mdev, or exclude the whole card."
        )
    if servers:
        cost = f"There is not a slice for each of {', '.join(servers)}, which can fail any build."
        fix += " Add slices, or move or delete those servers."
    return Finding(
        "capacity-overstated",
        Severity.ERROR,
        subject,
        f"Placement offers {sum(map(_offer, vfs))} for {what}, but only {real} can be served "
        f"there. {cost}",
        fix.strip(),
        automatic=automatic,
        vfs=tuple(vf.address for vf in surplus),
        servers=servers,
    )


def _pending(case: PlannedHost) -> Iterator[Finding]:
    for card in case.view.cards.values():
        vfs = tuple(vf.address for vf in case.view.on(card) if _awaits_nova(case, vf))
        if vfs:
            yield Finding(
                "provider-pending",
                Severity.INFO,
                card.address,
                f"Nova has yet to publish the present state of {count(len(vfs), 'VF')} on "
                f"{card.address}.",
                "Wait for Nova's next update, a minute by default. If this stays, read "
                "nova-compute's log.",
                vfs=vfs,
            )


def _awaits_nova(case: PlannedHost, vf: VfState) -> bool:
    if not vf.has_mdevs or vf.card.closed or (vf.is_card and vf.drained):
        return False
    if vf.is_card and vf.provider and vf.provider.capacity:
        return vf.provider.capacity < case.allotted.totals.get(vf.address, 0)
    if vf.allocated and vf.provider:
        return vf.reported_by_nova and vf.provider.free > 0
    absent = vf.provider is None or not vf.provider.inventories
    return absent and not vf.drained and vf.address in case.allotted.granted and vf.can_hold > 0


def check_retired(case: PlannedHost) -> Iterator[Finding]:
    for retired in case.view.host.tree.retired if case.view.host.tree else ():
        yield _retired_in_use(retired) if retired.consumers else _retired(case, retired)


def _retired_in_use(retired: Retired) -> Finding:
    return Finding(
        "retired-in-use",
        Severity.ERROR,
        retired.vf,
        f"{' and '.join(retired.consumers)} landed on the provider of {retired.vf} just as it was "
        "retired. Attaching it again now would fail every build on the host.",
        "Move or delete the server. nova-mig apply then deletes the provider.",
        servers=retired.consumers,
    )


def _retired(case: PlannedHost, retired: Retired) -> Finding:
    due = retirement.deletable_at(case.view.host.nova, retired)
    if due is None:
        fix = "Restart nova-compute, whose cache never expires. Then run nova-mig apply."
    elif due > case.view.host.observed_at:
        moment = datetime.fromtimestamp(min(due, 2**35), timezone.utc)
        fix = f"nova-mig apply deletes it from {moment:%Y-%m-%d %H:%M:%S} UTC on."
    else:
        fix = "nova-mig apply deletes it."
    return Finding(
        "provider-retired",
        Severity.INFO,
        retired.vf,
        f"The former provider of {retired.vf} is detached and draws no server. It is kept until "
        "Nova's cache has forgotten it.",
        fix,
        automatic=due is not None,
    )


def check_unpublished(case: PlannedHost) -> Iterator[Finding]:
    late, running = case.goals.overdue, case.host.nova.started_at is not None
    for address in sorted(late.unpublished & overdue.unpublished(case, case.steps)):
        yield Finding(
            "provider-unpublished",
            Severity.ERROR,
            address,
            f"{address} has been ready for over {late.unpublished_seconds:g} s, but Nova does not "
            f"offer it as {case.view.vfs[address].resource_class}, so no server can have its "
            "slice.",
            "Look in nova-compute's log for a failing resource update."
            if running
            else "Start nova-compute.",
            vfs=(address,),
        )


def check_misnamed(case: PlannedHost) -> Iterator[Finding]:
    tree = case.host.tree
    return map(misnamed, tree.misnamed if tree else ())


def misnamed(provider: Provider) -> Finding:
    """Nova never updates or deletes it, and by its name it is not ours to retire."""
    then = (
        f"Move {', '.join(provider.consumers) or 'its servers'} away. Then stop"
        if provider.allocated
        else "Stop"
    )
    return Finding(
        "provider-misnamed",
        Severity.ERROR if provider.free else Severity.WARNING,
        provider.vf,
        f"The provider {provider.name} has another name than its host, as after a renaming. Nova "
        f"no longer updates it, and it offers {provider.free} to servers that cannot boot.",
        f"{then} nova-compute, run openstack resource provider delete {provider.uuid}, and start "
        "it again.",
        servers=provider.consumers,
    )
