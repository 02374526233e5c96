"""Settings that Nova silently ignores or misreads (safety rule 8)."""

import re
from collections.abc import Iterator

from nova_mig.model.address import PciAddress
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.nova import DEFAULT_CLASS, NovaCompute, TypeGroup
from nova_mig.rules.host.checks import spelling
from nova_mig.rules.host.checks.config import corrected, place
from nova_mig.rules.host.checks.spelling import Quirk
from nova_mig.rules.host.join.cards import Card, Readiness, mig_off
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.join.state import JoinedHost
from nova_mig.rules.nova.mapping import GROUPS_FOR_ANY_TYPE
from nova_mig.rules.nova.trust import Doubt

_TYPE = re.compile(r"[\w.-]+")


def check(case: PlannedHost) -> Iterator[Finding]:
    nova = case.view.host.nova
    old = (nova.release or GROUPS_FOR_ANY_TYPE) < GROUPS_FOR_ANY_TYPE
    quirks = [*spelling.misread(nova)]
    if case.trust.doubt not in (Doubt.INVALID, Doubt.RELEASE):
        quirks += [
            *(_old_release(nova) if old else _later_release(nova)),
            *_types(case.view),
            *_addresses(case.view),
            *_whole_cards(case),
        ]
    for where, message, fix in dict.fromkeys(quirks):
        yield Finding("config-ignored", Severity.ERROR, where, message, fix)
    for where, message, fix in spelling.overridden(nova):
        yield Finding("config-overridden", Severity.WARNING, where, message, fix)


def _old_release(nova: NovaCompute) -> Iterator[Quirk]:
    groups, name = nova.config.groups, f"Nova {nova.release}"
    bare = next((group for group in groups if not group.addresses), None)
    if len(groups) == 1 and (groups[0].addresses or groups[0].resource_class != DEFAULT_CLASS):
        kind = groups[0].type
        yield (
            place(nova, kind, "device_addresses" if groups[0].addresses else "mdev_class"),
            f"{name} ignores [mdev_{kind}] while that is the only enabled type. It puts {kind} "
            f"on every VF and offers it as {DEFAULT_CLASS}.",
            f"Remove the group, or enable a second type with an address of its own, or upgrade "
            f"to Nova {GROUPS_FOR_ANY_TYPE}.",
        )
    elif bare and len(groups) > 1:
        yield (
            place(nova, None, "enabled_mdev_types"),
            f"{bare.type} has no device_addresses, so {name} drops every mapping. It puts "
            f"{groups[0].type} on every VF and offers it as {DEFAULT_CLASS}.",
            f"Give {bare.type} its device_addresses, or do not enable it.",
        )
    for group in groups:
        if group.max_instances or "max_instances" in group.rejected:
            yield (
                place(nova, group.type, "max_instances"),
                f"{name} has no option max_instances, so {group.type} has no limit.",
                "Remove it, and list only as many addresses as may be used.",
            )


def _later_release(nova: NovaCompute) -> Iterator[Quirk]:
    bare: list[TypeGroup] = [g for g in nova.config.groups if g.type and not g.addresses]
    for group in bare:
        if group.type != bare[0].type:
            yield (
                place(nova, None, "enabled_mdev_types"),
                f"{group.type} has no device_addresses, and {bare[0].type} already takes every "
                f"unlisted VF, so Nova never offers {group.type}.",
                f"Give {group.type} its device_addresses.",
            )
        elif group.resource_class != DEFAULT_CLASS:
            yield (
                place(nova, group.type, "mdev_class"),
                f"[mdev_{group.type}] has no device_addresses, so Nova ignores its class and "
                f"offers {DEFAULT_CLASS}. Servers that ask for that boot without a GPU.",
                f"Give {group.type} its device_addresses, or remove mdev_class.",
            )


def _types(view: JoinedHost) -> Iterator[Quirk]:
    nova, default = view.host.nova, view.mapping.default_type
    where = place(nova, None, "enabled_mdev_types")
    for group in nova.config.groups:
        if not _TYPE.fullmatch(group.type):
            fix = corrected(nova, None, "enabled_mdev_types") or (
                "Write the types with commas between them, and no brackets, quotes or comment."
            )
            yield where, f"Nova takes {group.type!r} for a type, which no card has.", fix
    for card in view.cards.values():
        kind = card.hardware.type(default) if card.hardware and card.hardware.mig else None
        is_its_only = {vf.type for vf in view.on(card)} == {default}
        if kind and kind.profile_id is None and is_its_only and card.state is Readiness.READY:
            yield from [_in_mig_mode(where, card, kind.id)] if card.has_mdevs else ()
    unmapped = all(
        card.state is Readiness.UNMAPPED
        and card.has_mdevs
        and card.hardware
        and not card.hardware.type(default)
        for card in view.cards.values()
    )
    nothing_else = view.cards and unmapped and not view.host.other_parents
    if default and _TYPE.fullmatch(default) and nothing_else:
        fix = "Name a type that mdevctl types lists."
        yield where, f"No card supports {default}, so Nova offers nothing.", fix


def _in_mig_mode(where: str, card: Card, kind: str) -> Quirk:
    message = f"{card.address} is in MIG mode, so Nova cannot offer the time-sliced {kind} there."
    return where, message, mig_off(card)


def _addresses(view: JoinedHost) -> Iterator[Quirk]:
    for text, (kind, _) in view.mapping.listed.items():
        where, address = place(view.host.nova, kind, "device_addresses"), PciAddress.parse(text)
        if text in view.host.nova.config.virtual_parents:
            continue
        if address is None or address != text:
            fix = (
                corrected(view.host.nova, kind, "device_addresses") or "Write it like 0000:42:00.4."
            )
            yield where, f"Nova compares addresses as text, so {text} matches no VF.", fix
            continue
        vf = view.vfs[address]
        if (
            vf.card.state is not Readiness.READY
            or vf.excluded
            or vf.address not in view.mdev_vfs
            or not vf.card.hardware
        ):
            continue
        supported = vf.card.hardware.type(kind)
        if vf.available is None:
            what = "the card itself" if address == vf.card.address else "no VF of its card"
            fix = "List the VFs that nova-mig status shows."
            yield where, f"{address} is {what}, so Nova offers nothing for it.", fix
        elif supported and supported.profile_id is None and vf.card.hardware.mig:
            yield _in_mig_mode(where, vf.card, kind)
        elif (
            not (supported and vf.reported_by_nova)
            or (supported.profile_id is None) == vf.card.hardware.mig
        ):
            sort = "MIG" if vf.card.hardware.mig else "time-sliced"
            message = f"{vf.card.address} has no {sort} type {kind}, so Nova cannot offer it there."
            yield where, message, f"Name a {sort} type that mdevctl types lists for this card."


def _whole_cards(case: PlannedHost) -> Iterator[Quirk]:
    for vf in (case.view.vfs[address] for address in sorted(case.allotted.capped)):
        pool, kind = case.allotted.pool(vf, vf.type), vf.type or ""
        if (
            vf.is_card
            and pool
            and pool.seats
            and (vf.busy or case.view.mapping.caps[kind] % pool.seats)
        ):
            yield (
                place(case.view.host.nova, kind, "max_instances"),
                f"Under max_instances, Nova offers all {pool.seats} of a card without VFs or none, "
                f"so it offers nothing on {vf.address}.",
                f"Remove it, or make it a multiple of {pool.seats} that covers the cards in use.",
            )
