"""Findings about cards under vendor-specific VFIO, whose VFs we give their types."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.step import Action
from nova_mig.rules.case import Case, count, some
from nova_mig.rules.join.cards import Card, State
from nova_mig.rules.join.state import VfState

_GENERATE = "nova-mig config generate"


def check(case: Case) -> Iterator[Finding]:
    yield from _mapping(case)
    for card in case.view.vfio_cards:
        if card.state in (State.READY, State.UNMAPPED):
            vfs = [vf for vf in case.view.on(card) if vf.available is not None and not vf.excluded]
            yield from _upgraded(case, card, vfs)
            yield from filter(None, (_wrong_type(case, vf) for vf in vfs))
            yield from _empty(case, card, vfs)
            yield from _offers(case, card, vfs)
            yield from _provider(case, card, [vf for vf in case.view.on(card) if vf.passthrough])


def _listed(vfs: list[VfState]) -> str:
    return some([vf.address for vf in vfs], 4)


def _mapping(case: Case) -> Iterator[Finding]:
    wrong: dict[tuple[str, str, str], list[VfState]] = {}
    for address, kind in case.view.host.vf_types.items():
        vf = case.view.vfs[address]
        hardware = vf.card.hardware
        if vf.excluded or not hardware or vf.card.state is State.NOT_READY:
            continue
        found = hardware.type(kind)
        if not vf.vfio:
            cause, fix = "the card has mdevs, whose types Nova sets", "Map it in nova.conf instead."
        elif vf.available is None:
            cause, fix = "the card has no such VF", f"Use the groups from {_GENERATE}."
        elif found is None or (found.profile_id is None) == hardware.mig:
            cause, fix = f"the card cannot make {kind}", f"Use the groups from {_GENERATE}."
        else:
            continue
        wrong.setdefault((vf.card.address, cause, fix), []).append(vf)
    for (card, cause, fix), vfs in wrong.items():
        message = f"nova-mig.conf lists {_listed(vfs)} under vfs, but {cause}."
        yield Finding("vfs-invalid", Severity.ERROR, card, message, fix)


def _upgraded(case: Case, card: Card, vfs: list[VfState]) -> Iterator[Finding]:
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
            + f"To move over, put the output of {_GENERATE} --nova-mig-conf in nova-mig.conf. "
            f"Replace [devices] and the [mdev_*] groups with that of {_GENERATE}. Restart "
            "nova-compute, run nova-mig apply --force, and make flavors with the new aliases.",
            automatic=fences,
            vfs=tuple(vf.address for vf in mapped if vf.former),
        )


def _wrong_type(case: Case, vf: VfState) -> Finding | None:
    if not (vf.active and vf.active.type != vf.type and case.view.is_ours(vf.active)):
        return None
    has = f"{vf.address} has a {vf.active.type} vGPU"
    mapped = f"nova-mig.conf maps it to {vf.type}" if vf.type else "nova-mig.conf does not map it"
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


def _empty(case: Case, card: Card, vfs: list[VfState]) -> Iterator[Finding]:
    named = case.view.named
    empty = [vf for vf in vfs if vf.passthrough and not vf.active and vf.address not in named]
    filled = [vf for vf in empty if vf.address in case.allotted.granted]
    left = [vf for vf in empty if vf not in filled]
    why = "has no room for them" if all(vf.type for vf in left) else "is not mapped for them in vfs"
    manual = f"The card {why}. Offer only VFs that have one: {_GENERATE} prints the lines."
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


def _offers(case: Case, card: Card, vfs: list[VfState]) -> Iterator[Finding]:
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
            Severity.WARNING,
            card.address,
            f"Nova offers VFs of {card.address} with {' and '.join(sorted(map(str, kinds)))}, and "
            "cannot tell them apart. A server gets whichever is free.",
            "Offer one type on each card.",
        )


def _provider(case: Case, card: Card, offered: list[VfState]) -> Iterator[Finding]:
    provider, pci = case.view.card_providers.get(card.address), case.view.host.nova.config.pci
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
    elif provider and provider.fenced and case.plans(Action.LIFT, card.address):
        yield Finding(
            "fence-stale",
            Severity.WARNING,
            card.address,
            f"The provider of {card.address} is fenced, so no server can have its vGPUs.",
            "nova-mig apply lifts the fence.",
            automatic=True,
        )
    elif pci and pci.reported and len(classes) < 2:
        shown = {item.resource_class: item.total or item.capacity for item in held}
        if shown != dict.fromkeys(classes, len(offered)):
            yield _unpublished(card, sum(shown.values()), len(offered))


def _unpublished(card: Card, shown: int, offered: int) -> Finding:
    return Finding(
        "provider-pending",
        Severity.INFO,
        card.address,
        f"device_spec offers {count(offered, 'VF')} of {card.address}, but its provider has "
        f"{shown}, or another class.",
        "Wait for Nova's next update, a minute by default. If this stays, read nova-compute's log.",
    )
