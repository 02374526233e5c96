"""Findings about servers on cards without mdevs, where a domain names the VF itself."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.host import Domain
from nova_mig.model.placement import Provider
from nova_mig.rules.host.join.cards import WORKABLE, Card, Readiness
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.join.state import VfState
from nova_mig.rules.nova import pci
from nova_mig.rules.words import count, some


def check(case: PlannedHost) -> Iterator[Finding]:
    cards = [card for card in case.view.vfio_cards if card.state is not Readiness.FOREIGN]
    providers = [p for card in cards if (p := case.view.pci_providers.get(card.address))]
    for domain in (domain for domain in case.view.domains if not domain.arriving):
        yield from _without_gpu(domain, cards, providers)
        for card in (card for card in cards if card.state in WORKABLE):
            vfs = [vf for vf in case.view.on(card) if vf.address in domain.devices]
            vfs = [vf for vf in vfs if vf.available is not None and not vf.excluded]
            yield from _unallocated(case, domain, card, [vf for vf in vfs if vf.passthrough])
            yield from _unlisted(case, domain, card, [vf for vf in vfs if not vf.passthrough])


def _without_gpu(domain: Domain, cards: list[Card], providers: list[Provider]) -> Iterator[Finding]:
    buses = {card.address for card in cards}
    has = [vf.first_on_bus for vf in domain.live_devices if vf.first_on_bus in buses]
    due = {provider.vf: provider.held_by(domain.uuid) for provider in providers}
    if domain.running and len(has) < sum(due.values()):
        yield Finding(
            "server-without-gpu",
            Severity.ERROR,
            next(card for card, number in due.items() if has.count(card) < number),
            f"Server {domain.uuid} ({domain.name}) runs with {count(len(has), 'VF')}, but is "
            f"allocated {sum(due.values())}. Its owner lacks a GPU that nobody else can have.",
            "Cold-migrate the server. If its flavor asks for the class by resources:, resize it to "
            "one with an alias.",
            servers=(domain.uuid,),
        )


def _unallocated(
    case: PlannedHost, domain: Domain, card: Card, vfs: list[VfState]
) -> Iterator[Finding]:
    if not vfs or (provider := case.view.pci_providers.get(card.address)) is None:
        return
    # A consumer with no domain here may be the migration that stands in for this server.
    stand_in = set(provider.consumers) - case.view.local_servers
    if len(vfs) > provider.held_by(domain.uuid) and not stand_in:
        yield Finding(
            "vf-unallocated",
            Severity.ERROR,
            vfs[0].address,
            f"Server {domain.uuid} ({domain.name}) has more VFs of {card.address} than it is "
            "allocated there. Another server that is given its VF fails to build.",
            "If Nova no longer has it on this host, run: virsh destroy "
            f"{domain.uuid}; virsh undefine {domain.uuid} . Otherwise cold-migrate it.",
            vfs=tuple(vf.address for vf in vfs),
            servers=(domain.uuid,),
        )


def _unlisted(
    case: PlannedHost, domain: Domain, card: Card, vfs: list[VfState]
) -> Iterator[Finding]:
    """Not for a domain that someone has made beside Nova."""
    tree, provider = case.host.tree, case.view.pci_providers.get(card.address)
    consumers = (*(tree.consumers if tree else ()), *(provider.consumers if provider else ()))
    if not vfs or domain.uuid not in consumers:
        return
    fails = (case.host.nova.release or 0) < pci.KEEPS_UNLISTED
    yield Finding(
        "device-spec-removed",
        Severity.ERROR if fails else Severity.WARNING,
        vfs[0].address,
        f"Server {domain.uuid} has {some([vf.address for vf in vfs], 4)}, which device_spec does "
        "not list. Nova does not allow that."
        + (
            f" Before release {pci.KEEPS_UNLISTED}, its updates and that server's deletion fail."
            * fails
        ),
        "Put the line back until the server has left, and restart nova-compute. To keep new "
        f"servers off the card meanwhile, run: nova-mig drain {card.address}",
        vfs=tuple(vf.address for vf in vfs),
        servers=(domain.uuid,),
    )
