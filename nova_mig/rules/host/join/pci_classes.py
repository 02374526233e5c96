"""Without mdevs, the type that flavors expect when they ask for a card's class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nova_mig.model.address import PciAddress
from nova_mig.rules.host.join import type_names
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.nova import pci

if TYPE_CHECKING:
    from nova_mig.rules.host.join.state import JoinedHost, VfState


def _on_record(view: JoinedHost, card: Card) -> dict[str, str]:
    return {it.name: it.type for it in view.host.last_seen.classes if it.card == card.address}


def as_given(view: JoinedHost, card: Card) -> dict[str, str]:
    """The class under which a card of ours is on offer now, and the one type that it gives."""
    offered = [vf for vf in view.on(card) if vf.passthrough]
    given = {(vf.resource_class, vf.active.type if vf.active else None) for vf in offered}
    if len(given) != 1 or not any(vf.type for vf in view.on(card)):
        return {}
    ((name, kind),), nova = given, view.host.nova
    if provider := view.pci_providers.get(card.address):
        is_live = provider.capacity > 0 and name in provider.classes
    else:
        config, then = nova.config.pci, nova.started_with
        is_live = bool(config and not config.reported and then and then.pci == config)
    return {name: kind} if kind and is_live else {}


def meanings(view: JoinedHost, card: Card) -> dict[str, str]:
    """A record tells, or the class's name, or else what flavors get by asking for it now."""
    if card.has_mdevs:
        return {}
    found, vfs = as_given(view, card), view.on(card)
    provider = view.pci_providers.get(card.address)
    names = {vf.resource_class for vf in vfs if vf.passthrough}
    names.update(provider.classes if provider else ())
    if card.hardware and any(vf.type for vf in vfs):
        for name in names:
            if named := type_names.promised(card.hardware, name, view.card_type(card)):
                found[name] = named
    record = view.host.vgpus_by_card.get(card.address)
    return {**found, **_on_record(view, card), **dict(record.former_classes if record else ())}


def _as_last_given(view: JoinedHost, card: Card, vfs: Sequence[VfState]) -> dict[str, str]:
    """Each class that names the type which its VFs last had. No run need have seen it on offer."""
    found = {}
    for vf in vfs:
        seen = view.host.last_seen.mdev(vf.address)
        if seen and vf.passthrough and card.gpu and card.hardware:
            name = pci.class_of(vf.passthrough, card.gpu)
            if type_names.promised(card.hardware, name, seen.type) == seen.type:
                found[name] = seen.type
    return found


def bound_types(view: JoinedHost, card: Card, vfs: Sequence[VfState]) -> dict[PciAddress, str]:
    """In place of another type, the one that its class has given, while a fence would not do.

    The card has no provider or an excluded VF, or a server may be promised that class.
    """
    host, provider = view.host, view.pci_providers.get(card.address)
    is_reported = provider is not None or bool(
        host.nova.config.pci and host.nova.config.pci.reported
    )
    is_claimed = provider is not None and not view.local_servers.issuperset(provider.consumers)
    is_promised = is_claimed or (host.tree is None and card.address not in host.recorded_vgpus)
    wanted = {host.wanted_types.get(vf.address) for vf in vfs} - {None}
    if not wanted or (is_reported and not (is_promised or any(vf.excluded for vf in vfs))):
        return {}
    given = {**(_as_last_given(view, card, vfs) if is_claimed else {}), **_on_record(view, card)}
    found = {
        vf.address: kind
        for vf in vfs
        if vf.passthrough and card.gpu and vf.available is not None
        if (kind := given.get(pci.class_of(vf.passthrough, card.gpu)))
    }
    return {} if wanted.issuperset(found.values()) else found
