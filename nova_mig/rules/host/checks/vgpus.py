"""Findings about cards under vendor-specific VFIO, whose VFs we give their types."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.placement import Provider
from nova_mig.model.step import Action
from nova_mig.rules.host.checks import gpus
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join.cards import Card, Readiness, mig_off
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.join.state import VfState
from nova_mig.rules.words import count, some

_GENERATE = "nova-mig config generate"


def check(case: PlannedHost) -> Iterator[Finding]:
    yield from _mapping(case)
    for card in case.view.vfio_cards:
        if card.state in (Readiness.READY, Readiness.UNMAPPED):
            vfs = [vf for vf in case.view.on(card) if vf.available is not None and not vf.excluded]
            yield from _upgraded(case, card, vfs)
            yield from filter(None, (_wrong_type(case, vf) for vf in vfs))
            yield from _bound_by_its_class(case, card, vfs)
            yield from () if vfio.is_kept(case.view, card) else _others_slices(card, vfs)
            if vfio.awaits_lines(case.view, card):
                yield _stale_lines(case, card)
            else:
                yield from _empty(case, card, vfs)
                yield from _offers(case, card, vfs)
            yield from _provider(case, card, [vf for vf in case.view.on(card) if vf.passthrough])


def _listed(vfs: list[VfState]) -> str:
    return some([vf.address for vf in vfs], 4)


def _mapping(case: PlannedHost) -> Iterator[Finding]:
    wrong: dict[tuple[str, str, str], list[VfState]] = {}
    for address, kind in case.host.wanted_types.items():
        vf = case.view.vfs[address]
        hardware = vf.card.hardware
        if vf.excluded or not hardware or vf.card.state is Readiness.NOT_READY:
            continue
        found = hardware.type(kind)
        if vf.has_mdevs:
            cause, fix = "the card has mdevs, whose types Nova sets", "Map it in nova.conf instead."
        elif vf.available is None:
            cause, fix = "the card has no such VF", f"Use the groups from {_GENERATE}."
        elif found and found.profile_id is None and hardware.mig:
            cause, fix = f"the card is in MIG mode, and {kind} is time-sliced", mig_off(vf.card)
        elif found is None or (found.profile_id is None) == hardware.mig:
            cause, fix = f"the card cannot make {kind}", f"Use the groups from {_GENERATE}."
        else:
            continue
        wrong.setdefault((vf.card.address, cause, fix), []).append(vf)
    for (card, cause, fix), vfs in wrong.items():
        message = f"nova-mig.conf lists {_listed(vfs)} under vfs, but {cause}."
        if card in case.host.recorded_vgpus:
            message = f"An earlier layout has given {_listed(vfs)} a type, but {cause}."
            fix = f"Run nova-mig layout set {card} again. Or: {fix}"
        yield Finding("vfs-invalid", Severity.ERROR, card, message, fix)


def _upgraded(case: PlannedHost, card: Card, vfs: list[VfState]) -> Iterator[Finding]:
    mapping = case.view.mapping
    caught = card.hardware is not None and card.hardware.type(mapping.default_type) is not None
    if mapped := [vf for vf in vfs if vf.address in mapping.listed or caught]:
        fences = any(case.plans(Action.FENCE, vf.address) for vf in mapped)
        yield Finding(
            "mdevs-gone",
            Severity.ERROR,
            card.address,
            f"nova.conf maps mdev types to {card.address}, but its driver now uses vendor-specific "
            "VFIO, as it does on Ubuntu 24.04 and RHEL 10. It has no mdevs, so Nova can start no "
            "server on them, and it leaves their providers behind.",
            ("nova-mig apply fences those. " if fences else "")
            + "To move over, give the VFs their types with nova-mig layout set, or with the output "
            f"of {_GENERATE} --nova-mig-conf. Replace [devices] and the [mdev_*] groups with the "
            f"output of {_GENERATE}. Restart nova-compute, and make flavors with the new aliases.",
            automatic=fences,
            vfs=tuple(vf.address for vf in mapped if vf.former),
        )


def _wrong_type(case: PlannedHost, vf: VfState) -> Finding | None:
    if not (vf.active and vf.active.type != vf.type and case.view.is_ours(vf.active)):
        return None
    has = f"{vf.address} has a {vf.active.type} vGPU"
    source = "its layout" if vf.card.address in case.host.recorded_vgpus else "nova-mig.conf"
    mapped = f"{source} maps it to {vf.type}" if vf.type else f"{source} does not map it"
    if vf.domains:
        return Finding(
            "vgpu-conflict",
            Severity.WARNING,
            vf.address,
            f"{has} for server {' and '.join(vf.servers)}, but {mapped}. The server keeps it.",
            "Map it back, or run nova-mig apply once the server has left.",
            vfs=(vf.address,),
            servers=vf.servers,
        )
    automatic = case.view.may_take(vf.active)
    who = f"Nova may have claimed it for {some(vf.servers, 3)}, which has no domain here yet"
    holder = who if vf.possible_owners else "A guest outside libvirt may run on it"
    waits = f"{holder}. Once that ends, "
    cost = "A server sent there gets the wrong GPU" if vf.passthrough else "It takes others' room"
    return Finding(
        "vgpu-stale",
        Severity.ERROR,
        vf.address,
        f"{has}, but {mapped}. {cost}.",
        ("" if automatic else waits) + f"nova-mig apply {'changes' if vf.type else 'removes'} it.",
        automatic=automatic,
        vfs=(vf.address,),
        servers=vf.servers,
    )


def _bound_by_its_class(case: PlannedHost, card: Card, vfs: list[VfState]) -> Iterator[Finding]:
    if kept := [vf for vf in vfs if vf.type != case.host.wanted_types.get(vf.address)]:
        yield Finding(
            "device-spec-stale",
            Severity.WARNING,
            card.address,
            f"Flavors ask for {kept[0].type} by {kept[0].resource_class}, and {card.address} "
            "cannot be fenced, or a server is promised that. So for now that type stays on "
            f"{_listed(kept)}.",
            "Once the card is idle, offer only the listed VFs in device_spec, under another "
            "resource_class. Restart nova-compute, and run nova-mig apply.",
        )


def _others_slices(card: Card, vfs: list[VfState]) -> Iterator[Finding]:
    """Where another tool gives the types, we allot nothing, and go by the slice that each names."""
    if not (card.gpu and card.hardware and card.hardware.mig):
        return
    slices = {piece.id: piece for piece in card.hardware.slices}
    named = {parent.address: slices.get(parent.slice_id or -1) for parent in card.gpu.vfs}
    offered = [vf for vf in vfs if vf.passthrough and vf.active]
    if bereft := [vf for vf in offered if named[vf.address] is None]:
        yield Finding(
            "mdev-surplus",
            Severity.ERROR,
            card.address,
            f"The vGPU of {_listed(bereft)} has lost its slice, so a server cannot start on it.",
            "Create the slice again. Then set that VF's current_vgpu_type to 0, and back.",
            vfs=tuple(vf.address for vf in bereft),
        )
    pieces = dict.fromkeys(filter(None, (named[vf.address] for vf in offered)))
    yield from (
        gpus.incomplete(card, piece) for piece in pieces if not (piece.can_start or piece.mdev)
    )


def _while_fenced(case: PlannedHost, card: Card) -> str:
    provider = case.view.pci_providers.get(card.address)
    if case.plans(Action.FENCE, card.address):
        return " nova-mig apply fences the card meanwhile."
    is_closed = provider and not provider.free and provider.capacity < provider.total
    return " The card is fenced meanwhile." if is_closed else ""


def _stale_lines(case: PlannedHost, card: Card) -> Finding:
    view, provider = case.view, case.view.pci_providers.get(card.address)
    if names := vfio.false_classes(view, card):
        cause = f"Flavors ask for another type by {min(names)}, so it needs another class"
    else:
        empty = [vf for vf in vfio.free_vfs(view, card) if vf.type is None]
        cause = f"It leaves no vGPU for {_listed(empty)}"
    on_offer = bool(provider and provider.free) or not vfio.can_be_fenced(view, card)
    return Finding(
        "device-spec-stale",
        Severity.ERROR if on_offer else Severity.WARNING,
        card.address,
        f"{card.address} has a layout that its device_spec lines do not match. {cause}."
        f"{_while_fenced(case, card)}",
        f"Replace the card's lines with those that {_GENERATE} prints, and restart nova-compute. "
        "The card then comes back by itself.",
    )


def _empty(case: PlannedHost, card: Card, vfs: list[VfState]) -> Iterator[Finding]:
    named = case.view.named
    empty = [vf for vf in vfs if vf.passthrough and not vf.active and vf.address not in named]
    filled = [vf for vf in empty if vf.address in case.allotted.granted]
    left = [vf for vf in empty if vf not in filled]
    why = "has no room for them" if all(vf.type for vf in left) else "is not mapped for them in vfs"
    manual = f"The card {why}. Offer only VFs that have one: {_GENERATE} prints the lines."
    manual += _while_fenced(case, card)
    for group, fix in ((filled, "nova-mig apply gives each its type."), (left, manual)):
        if group:
            yield Finding(
                "vf-without-vgpu",
                Severity.ERROR,
                card.address,
                f"Nova offers {count(len(group), 'VF')} without a vGPU: {_listed(group)}. It takes "
                "any free VF of the card, and a server that gets such a one fails to start.",
                fix,
                automatic=group is filled,
                vfs=tuple(vf.address for vf in group),
            )


def _offers(case: PlannedHost, card: Card, vfs: list[VfState]) -> Iterator[Finding]:
    if hidden := [vf for vf in vfs if vf.address in case.allotted.granted and not vf.passthrough]:
        yield Finding(
            "vf-unoffered",
            Severity.WARNING,
            card.address,
            f"device_spec leaves out {_listed(hidden)}, so no server can have those vGPUs.",
            f"Replace the card's device_spec lines with those that {_GENERATE} prints, and restart "
            "nova-compute.",
        )
    kinds = {vf.type or (vf.active and vf.active.type) for vf in vfs if vf.passthrough}
    if len(kinds := {kind for kind in kinds if kind}) > 1:
        yield Finding(
            "vf-types-mixed",
            Severity.ERROR if vfio.is_kept(case.view, card) else Severity.WARNING,
            card.address,
            f"Nova offers VFs of {card.address} with {' and '.join(sorted(map(str, kinds)))}, and "
            "cannot tell them apart. A server gets whichever is free.",
            f"Offer one type on each card: {_GENERATE} prints the lines."
            f"{_while_fenced(case, card)}",
        )


def _provider(case: PlannedHost, card: Card, offered: list[VfState]) -> Iterator[Finding]:
    provider, pci = case.view.pci_providers.get(card.address), case.view.host.nova.config.pci
    classes = {vf.resource_class for vf in offered}
    held = provider.inventories if provider else ()
    used = [item.resource_class for item in held if item.used]
    if provider and classes and not classes.issuperset(used):
        yield Finding(
            "class-conflict",
            Severity.ERROR,
            card.address,
            f"Servers hold VFs of {card.address} as {used[0]}, but device_spec makes them "
            f"{min(classes)}. nova-compute does not start like this.",
            f"Set resource_class back to {used[0]} until those servers are gone.",
            servers=provider.consumers,
        )
    elif (
        provider
        and case.plans(Action.LIFT, card.address)
        and not case.plans(Action.FENCE, card.address)
    ):
        yield Finding(
            "fence-stale",
            Severity.WARNING,
            card.address,
            f"The provider of {card.address} has more reserved than it should, which keeps "
            "servers from its vGPUs or from migrating.",
            "nova-mig apply lifts the fence.",
            automatic=True,
        )
    elif provider and _is_fenced_by_others(case, card, provider):
        inventory = f"{provider.uuid} {provider.classes[0]} --total {provider.total} --reserved 0"
        yield Finding(
            "fence-stale",
            Severity.WARNING,
            card.address,
            f"The provider of {card.address} is fenced, though its VFs have their vGPUs. nova-mig "
            "does not keep this card, and has no record of having fenced it.",
            f"Unless you have, run: openstack resource provider inventory class set {inventory}",
        )
    elif pci and pci.reported and len(classes) < 2:
        shown = {item.resource_class: item.total or item.capacity for item in held}
        if shown != dict.fromkeys(classes, len(offered)):
            nova, total = case.host.nova, sum(shown.values())
            has_listed = nova.started_at is not None and not (nova.starting or case.doubt)
            late = has_listed and total < len(offered)
            yield (_came_late if late else _unpublished)(card, total, len(offered))


def _is_fenced_by_others(case: PlannedHost, card: Card, provider: Provider) -> bool:
    """Or by us, if the record of that is lost."""
    free = vfio.free_vfs(case.view, card)
    is_filled = bool(free) and all(vf.active and not vf.drained for vf in free)
    return provider.fenced and is_filled and not (card.closed or vfio.is_kept(case.view, card))


def _came_late(card: Card, shown: int, offered: int) -> Finding:
    return Finding(
        "vfs-unlisted",
        Severity.WARNING,
        card.address,
        f"device_spec offers {count(offered, 'VF')} of {card.address}, but Nova has {shown}. It "
        "lists VFs only at its start, so no server can have those that were enabled later.",
        "Restart nova-compute, and have it start after nova-mig-boot. If this stays, read its log.",
    )


def _unpublished(card: Card, shown: int, offered: int) -> Finding:
    return Finding(
        "provider-pending",
        Severity.INFO,
        card.address,
        f"device_spec offers {count(offered, 'VF')} of {card.address}, but its provider has "
        f"{shown}, or another class.",
        "Nova publishes its lines as nova-compute starts. If this stays after that, read its log.",
    )
