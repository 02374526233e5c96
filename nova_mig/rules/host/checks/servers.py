"""Findings about servers and their VFs. A busy VF gets one, for the cause."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.gpu import TYPE_PREFIX
from nova_mig.rules.host.join.cards import Card, mapping_file
from nova_mig.rules.host.join.missing import NO_MDEVS, TYPE_GONE, MissingVgpu
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.join.state import VfState
from nova_mig.rules.nova.mapping import SEVERAL_GROUPS
from nova_mig.rules.words import count, some

_BOOT = (
    "Or stop nova-compute and run nova-mig boot, which makes the slice in place of idle ones, "
    "unless restore_hardware is false."
)
_GIVE_UP = (
    "give up the server's place here: evacuate or delete it, and if its domain stays, run virsh "
    "undefine {}. Before an evacuation, take any mdev's VF out of its allocation, or Nova fails."
)


def check(case: PlannedHost) -> Iterator[Finding]:
    """The candidates come in order of precedence."""
    busy = [vf for vf in case.view.mdev_vfs.values() if vf.busy and not vf.excluded]
    mapped = busy if case.trust.mapping else []
    candidates = [
        *(_removing(case, vf) for vf in busy),
        *(_type_conflict(case, vf) for vf in mapped),
        *map(_class_conflict, mapped),
        *(_missing(case, lost) for lost in case.allotted.missing),
        *(_unallocated(case, vf) for vf in busy),
        *_without_gpu(case),
        *map(_orphan, mapped),
    ]
    shared = {vf.address for vf in case.view.vfs.values() if vf.is_card}
    explained: set[str] = set()
    named: set[str] = set()
    for finding in filter(None, candidates):
        is_new = not (finding.vfs and explained.issuperset(finding.vfs))
        # One server's trouble on a parent does not explain why another cannot start.
        is_anothers = finding.code == "mdev-missing" and not named.issuperset(finding.servers)
        # A restore is always announced, since apply is going to act on it.
        if is_new or is_anothers or finding.automatic:
            explained.update(finding.vfs)
            named.update(finding.servers if shared.isdisjoint(finding.vfs) else ())
            yield finding


def check_at_boot(case: PlannedHost) -> Iterator[Finding]:
    """Without Placement an audit says nothing of servers, but a missing mdev needs no Placement."""
    if case.goals.boot and case.host.tree is None:
        for lost in case.allotted.missing:
            is_particular = lost.refuge or lost.obstacle == TYPE_GONE
            yield _missing(case, lost) if is_particular else missing_mdev(lost, False, True)


def _who(vf: VfState) -> str:
    return f"Server {' and '.join(vf.servers)}" if vf.servers else "A guest outside libvirt"


def _finding(code: str, vf: VfState, message: str, fix: str) -> Finding:
    severity = Severity.WARNING if code == "provider-orphan-in-use" else Severity.ERROR
    return Finding(code, severity, vf.address, message, fix, vfs=(vf.address,), servers=vf.servers)


def _removing(case: PlannedHost, vf: VfState) -> Finding | None:
    going = [mdev.uuid for mdev in vf.actives if mdev.uuid in case.host.removing]
    if not going:
        return None
    servers = tuple(domain.uuid for domain in vf.domains if set(going) & set(domain.mdevs))
    finding = _finding(
        "mdev-removing",
        vf,
        f"Something has asked the kernel to remove mdev {some(going, 3)} of {vf.address}, and that "
        f"waits for {some(servers, 3) or 'its guest'} to let go. The guest loses it when it stops, "
        "and Nova no longer sees it.",
        "Stop the server when its owner allows. nova-mig apply, or the agent, then restores the "
        "mdev, and the server can start again.",
    )
    return replace(finding, servers=servers)


def _type_conflict(case: PlannedHost, vf: VfState) -> Finding | None:
    held = (mdev for mdev in vf.actives if mdev.uuid in case.view.named or not vf.is_card)
    other = next((mdev.type for mdev in held if mdev.type != vf.type), None)
    if not (vf.type and other):
        return None
    return _finding(
        "mdev-conflict",
        vf,
        f"{_who(vf)} holds {vf.address} with a {other} mdev, but nova.conf maps that VF "
        f"to {vf.type}. While it is allocated, every build on this host fails.",
        f"Map {vf.address} back to {other} and restart nova-compute, or move or delete the server.",
    )


def _class_conflict(vf: VfState) -> Finding | None:
    used = (
        [held.resource_class for held in vf.provider.inventories if held.used]
        if vf.provider
        else []
    )
    if not (vf.type and used and vf.resource_class not in used):
        return None
    return _finding(
        "class-conflict",
        vf,
        f"{_who(vf)} holds {vf.address} as {used[0]}, but nova.conf maps that VF to "
        f"{vf.resource_class}. nova-compute does not start like this.",
        f"Map {vf.address} back to {used[0]}, or leave it unmapped until the server is gone.",
    )


def _missing(case: PlannedHost, lost: MissingVgpu) -> Finding:
    mapped = case.trust.mapping is not None or lost.is_a_vf
    found = missing_mdev(lost, mapped and lost in case.allotted.restored, mapped)
    if lost.refuge:
        return replace(found, fix=_to_move(case, lost, lost.refuge))
    if lost.obstacle == TYPE_GONE and lost.vf:
        return replace(found, fix=_to_retype(case, lost, lost.vf))
    return found


def _to_move(case: PlannedHost, lost: MissingVgpu, card: Card) -> str:
    """Its allocation stays on the former VF, so one that Nova does not offer is the best place."""
    cause = f"Its card is no longer at that address, and {card.address} can take its place."
    if lost not in case.allotted.sheltered:
        return (
            f"{cause} Create a slice for {lost.type} there. {_BOOT} Then follow this finding "
            f"again. Or {_GIVE_UP.format(lost.domain.uuid)}"
        )
    rivals = [other for other in case.allotted.sheltered if other.refuge is card]
    free = [
        vf
        for vf in case.view.on(card)
        if vf.available is not None and not vf.excluded
        if vf.is_card or not (vf.busy or vf.address in case.allotted.granted)
    ]
    free.sort(key=lambda vf: (vf.type is not None, vf.type != lost.type))
    if not free:
        return f"{cause} That has no free VF. {_GIVE_UP.format(lost.domain.uuid).capitalize()}"
    commands = _to_make(case, lost, free[rivals.index(lost) % len(free)], lost.type or "")
    return (
        f"{cause} nova-mig apply keeps room free there. After it, run: {commands} . "
        "Then cold-migrate the server, since its allocation stays on the former VF."
    )


def _to_make(case: PlannedHost, lost: MissingVgpu, vf: VfState, kind: str) -> str:
    """mdevctl starts a defined UUID only on the parent and with the type of its definition."""
    if lost.is_a_vf:
        number = shlex.quote(kind.removeprefix(TYPE_PREFIX))
        return f"echo {number} >/sys/bus/pci/devices/{vf.address}/nvidia/current_vgpu_type"
    uuid = shlex.quote(lost.uuid)
    where = f"-u {uuid} -p {vf.address} -t {shlex.quote(kind)}"
    if not any(twin.defined for twin in case.view.twins(lost.uuid)):
        return f"mdevctl start {where}"
    return f"mdevctl undefine -u {uuid} && mdevctl define {where} --auto && mdevctl start -u {uuid}"


def _to_retype(case: PlannedHost, lost: MissingVgpu, vf: VfState) -> str:
    """Another type is another GPU to its owner, so that is for the operator to decide."""
    cause = f"It had {lost.type}, which the driver no longer has. Install the former driver"
    kind = vf.card.hardware.type(vf.type) if vf.card.hardware else None
    if kind is None:
        file = mapping_file(vf.has_mdevs)
        return f"{cause}, or map {vf.address} to another type in {file}, and audit again."
    return f"{cause}. Or, if {kind.name} will do for it, run: {_to_make(case, lost, vf, kind.id)}"


def _missing_vgpu(lost: MissingVgpu, restorable: bool) -> Finding:
    cause = lost.obstacle or f"the card has no room for {lost.type}"
    return Finding(
        "vgpu-missing",
        Severity.ERROR,
        lost.uuid,
        f"Server {lost.domain.uuid} ({lost.domain.name}) names the VF {lost.uuid}, which has no "
        "vGPU, so the server cannot start.",
        f"nova-mig apply gives it {lost.type}."
        if restorable
        else f"Mend what is in the way ({cause}), and run nova-mig apply.",
        automatic=restorable,
        vfs=(PciAddress(lost.uuid),),
        servers=(lost.domain.uuid,),
    )


def missing_mdev(lost: MissingVgpu, restorable: bool, mapped: bool) -> Finding:
    if lost.is_a_vf:
        return _missing_vgpu(lost, restorable)
    ways_out = f"Or {_GIVE_UP.format(lost.domain.uuid)}"
    if lost.vf is None or lost.type is None:  # Only the operator can know these.
        ways_out = (
            f"Or free a VF and a slice for it, if need be with mdevctl stop, and run mdevctl start "
            f"-u {lost.uuid} -p VF -t TYPE yourself. {ways_out}"
        )
    if restorable and lost.vf:
        fix = f"nova-mig apply re-creates it on {lost.vf.address}."
    elif lost.obstacle == NO_MDEVS:
        fix = (
            f"It cannot come back, since {NO_MDEVS}. Boot the former kernel, or evacuate the "
            "server to a host that has them, once you have taken its VF out of its allocation."
        )
    elif not mapped:
        fix = "Correct nova.conf, then run nova-mig apply."
    elif lost.obstacle:
        fix = f"Mend what is in the way ({lost.obstacle}), and run nova-mig apply. {ways_out}"
    else:
        fix = f"Create a slice for {lost.type}, and run nova-mig apply. {_BOOT} {ways_out}"
    outage = "" if restorable else " It cannot be restored, which is an outage of the whole host."
    return Finding(
        "mdev-missing",
        Severity.ERROR,
        lost.vf.address if lost.vf else lost.uuid,
        f"Server {lost.domain.uuid} ({lost.domain.name}) names mdev {lost.uuid}, which is not "
        f"active.{outage} The server cannot start, and nova-compute either does not start, or "
        "gives its slice away and then fails every build.",
        fix,
        automatic=restorable,
        vfs=(lost.vf.address,) if lost.vf else (),
        servers=(lost.domain.uuid,),
    )


def _unallocated(case: PlannedHost, vf: VfState) -> Finding | None:
    users = {d.uuid for d in vf.domains if vf.serves(d.mdevs)}
    consumers = set(vf.provider.consumers) if vf.provider else set()
    # A consumer with no domain here may be the migration that stands in for this server.
    stand_in = consumers - case.view.local_servers
    in_use = (
        users - consumers
        or _with_too_many(vf, consumers)
        or (vf.opened and not users and not consumers)
    )
    if not (vf.provider or vf.reported_by_nova) or not in_use or stand_in:
        return None
    who = tuple(sorted(in_use)) if isinstance(in_use, set) else ()
    finding = _finding(
        "mdev-unallocated",
        vf,
        f"{f'Server {some(who, 4)}' if who else _who(vf)} uses more mdevs on {vf.address} than it "
        "is allocated there. Another server that is sent there fails to build.",
        "Cold-migrate the server, which gives it the allocation and the vGPUs of its flavor. If "
        "Nova no longer has it on this host, remove its domain.",
    )
    return replace(finding, servers=who or vf.servers)


def _attached(vf: VfState, mdevs: Collection[str]) -> int:
    return sum(mdev.uuid in mdevs for mdev in vf.actives)


def _with_too_many(vf: VfState, consumers: set[str]) -> set[str]:
    domains = (domain for domain in vf.domains if domain.uuid in consumers and not domain.arriving)
    provider = vf.provider
    return {
        d.uuid for d in domains if provider and _attached(vf, d.mdevs) > provider.held_by(d.uuid)
    }


def _without_gpu(case: PlannedHost) -> Iterator[Finding]:
    holdings = defaultdict(list)
    for vf in case.view.vfs.values():
        for consumer in vf.provider.consumers if vf.provider and not vf.excluded else ():
            holdings[consumer].append(vf)
    for domain in case.view.domains:
        vfs = holdings[domain.uuid]
        due = {vf.address: vf.provider.held_by(domain.uuid) for vf in vfs if vf.provider}
        if domain.running and not domain.arriving and len(domain.live_mdevs) < sum(due.values()):
            unused = [vf for vf in vfs if _attached(vf, domain.live_mdevs) < due[vf.address]]
            yield Finding(
                "server-without-gpu",
                Severity.ERROR,
                unused[0].address,
                f"Server {domain.uuid} ({domain.name}) runs with "
                f"{count(len(domain.live_mdevs), 'mdev')}, but is allocated {sum(due.values())}. "
                "Its owner lacks a GPU that nobody else can have.",
                _to_attach(case.host.nova.release, len(vfs)),
                vfs=tuple(vf.address for vf in unused),
                servers=(domain.uuid,),
            )


def _to_attach(release: int | None, providers: int) -> str:
    move = "Cold-migrate the server, or shelve and unshelve it."
    if providers == 1 or (release or 0) >= SEVERAL_GROUPS:
        return move
    return (
        f"Nova before {SEVERAL_GROUPS} (2026.1) attaches only the vGPUs of a server's first "
        "request group, wherever it runs. Resize it to a flavor with one group, or upgrade Nova "
        "and then cold-migrate it."
    )


def _orphan(vf: VfState) -> Finding | None:
    if vf.type or not vf.allocated or not vf.changeable:
        return None
    return _finding(
        "provider-orphan-in-use",
        vf,
        f"{_who(vf)} holds the provider of {vf.address}, which nova.conf does not map. Once "
        "free, it draws servers that cannot boot.",
        "Run nova-mig apply after the server has left: it then retires the provider.",
    )
