"""Whether one server may move, and to which host. The planner, verify and explain all ask here."""

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import CardReport, Mark
from nova_mig.model.cloud import Cloud, MovableServer, Node
from nova_mig.model.placement import Provider
from nova_mig.rules.fleet.audit import cards as audited
from nova_mig.rules.fleet.audit import explain, specs
from nova_mig.rules.fleet.plan import scheduling
from nova_mig.rules.fleet.plan.cards import ReportedCard, held_classes
from nova_mig.rules.fleet.plan.scheduling import Hosts
from nova_mig.rules.host.join import drivers

_CPUS = ("VCPU", "PCPU")
_FIRST = {  # What must happen before a server in that state can leave.
    "SHUTOFF": "Use --migrate cold.",
    "PAUSED": "Its owner must unpause it, or use --migrate live.",
    "SUSPENDED": "Its owner must resume it.",
    "RESCUE": "Its owner must unrescue it.",
    "SHELVED": "Offload it, or its owner must unshelve it.",
    "VERIFY_RESIZE": "Its owner must confirm or revert the resize.",
    "SOFT_DELETED": "Its owner must restore it, or delete it with --force.",
    "ERROR": "Its owner must hard-reboot or delete it.",
}


@dataclass(frozen=True)
class HeldSlice:
    """One that a server has now."""

    resource_class: str
    has_mdevs: bool
    report: CardReport | None  # Its card's. None if that cannot be read.
    types: frozenset[str]  # Those that it may have. Empty if that is not known.
    card: PciAddress | None = None
    vf: PciAddress | None = None  # Not known on a card without mdevs.


def slices_of(
    mover: MovableServer, node: Node, heard: Mapping[PciAddress, CardReport]
) -> tuple[HeldSlice, ...]:
    """One for each unit that it holds on that host."""
    found: list[HeldSlice] = []
    for card in audited.of(node):
        report = heard.get(card.address)
        holders, offers = (report.holders, report.offers) if report else ((), ())
        for provider in card.providers:
            for name, amount in mover.held.get(provider.uuid, {}).items():
                own = {h.type for h in holders if h.vf(card.address) == provider.vf}
                types = frozenset(own or (o.type for o in offers if o.resource_class == name))
                vf = None if card.pci else provider.vf
                found += [HeldSlice(name, not card.pci, report, types, card.address, vf)] * amount
    return tuple(found)


def why_it_stays(cloud: Cloud, mover: MovableServer, source: Node, *, live: bool) -> str | None:
    """Wherever it would go."""
    server, flavor = mover.server, mover.server.flavor
    allowed = ("ACTIVE", "PAUSED") if live else ("ACTIVE", "SHUTOFF")
    hypervisor = (cloud.hypervisors or {}).get(source.uuid)
    if server.locked:  # Nova would let an admin move it all the same.
        return "It is locked. Ask its owner, and unlock it."
    if server.moving or server.status not in allowed:
        state = "busy with a task" if server.status in allowed else server.status
        step = _FIRST.get(state, "Wait until that has ended." if server.moving else "")
        return (
            f"It is {state}, so Nova cannot migrate it {'live' if live else 'cold'}. {step}".strip()
        )
    if hypervisor and not hypervisor.up:
        return "Its host's nova-compute is down."
    if mover.group and mover.group.policy == "affinity":
        return (
            f"Its affinity group {mover.group.uuid} binds it to its host. Its owner must shelve "
            "or delete all of that group."
        )
    # Without report_in_placement a device holds no allocation, so only the flavor tells of it.
    on_cards = sum(sum(mover.held.get(p.uuid, {}).values()) for p in _gpus_without_mdevs(source))
    devices = mover.held.keys() & set(source.children) - {p.uuid for p in source.vfs}
    is_plain = devices <= {p.uuid for p in _gpus_without_mdevs(source)}
    has_more = specs.aliases(flavor).total() > on_cards or "accel:device_profile" in dict(
        flavor.specs
    )
    if has_more or not is_plain:
        return (
            "It has another device of its host, whose data a move would lose. Its owner must save "
            "that, and shelve it."
        )
    for name in specs.aliases(flavor) if live else ():
        if not (alias := (cloud.aliases or {}).get(name)):
            return f"Only its alias {name} tells whether it can move live. Add --aliases."
        if not alias.live_migratable:
            return f"Its alias {name} is not live_migratable."
    return None


def _gpus_without_mdevs(node: Node) -> Iterator[Provider]:
    """Only a report or a class tells one from a disk. An alias may stand for either."""
    reported = {provider.card for provider in node.card_providers}
    for provider in node.pci:
        if provider.vf in reported or any(map(specs.looks_like_gpu, provider.classes)):
            yield provider


def root_on(mover: MovableServer, source: Node, node: Node) -> dict[str, int]:
    """What it would take of that host. Its allocation also shows what an image or a volume does."""
    held, flavor = mover.held.get(source.uuid, {}), mover.server.flavor
    if not specs.has_fallback(flavor):
        return held
    cpus = {name: n for name, n in specs.on_host(flavor, node).items() if name in _CPUS}
    return {**cpus, **{name: n for name, n in held.items() if name not in _CPUS}}


def against_host(hosts: Hosts, mover: MovableServer, source: Node, node: Node) -> str | None:
    """Whatever its cards are."""
    if node.uuid == source.uuid:
        return "Nova cannot migrate within a host."
    if not explain.in_service(hosts.cloud, node):
        return "nova-compute is disabled or down."
    if hosts.zone(node) != hosts.zone(source):
        return f"It is in the zone {hosts.zone(node)}, and the server in {hosts.zone(source)}."
    return (
        _against_aggregates(hosts, mover, source, node)
        or against_group(mover, node, ())
        or scheduling.against_size(node, root_on(mover, source, node))
        or _against_max_unit(mover, node)
    )


def _against_max_unit(mover: MovableServer, node: Node) -> str | None:
    if mover.hosts_with_room is None or node.uuid in mover.hosts_with_room:
        return None
    return "Placement would not give it that much CPU or RAM there."


def _against_aggregates(hosts: Hosts, mover: MovableServer, source: Node, node: Node) -> str | None:
    """What the server's present host breaks too is not enforced, or is met by its image."""
    here, there, project = hosts.metadata(source), hosts.metadata(node), mover.server.project
    excused = set(scheduling.against_aggregates(mover.server.flavor, here))
    for why in scheduling.against_aggregates(mover.server.flavor, there):
        if why not in excused:
            return why
    before, after = scheduling.projects_of(here), scheduling.projects_of(there)
    if project not in after and after and after != before:
        return "An aggregate keeps the host for other projects."
    if project not in after and project in before:
        return "It is outside the aggregates of the server's project."
    return None


def against_group(
    mover: MovableServer, node: Node, arriving: Iterable[MovableServer]
) -> str | None:
    """arriving has the others that the same plan moves to that host."""
    group = mover.group
    if not group or group.policy != "anti-affinity":
        return None
    coming = sum(other.server.group == group.uuid for other in arriving)
    if mover.fellows.count(node.name) + coming >= group.most_on_a_host:
        return f"It has as many of the anti-affinity group {group.uuid} as that allows."
    return None


def against_card(
    mover: MovableServer,
    held: HeldSlice,
    node: Node,
    there: CardReport | None,
    *,
    live: bool,
    any_driver: bool = False,
) -> str | None:
    if there is None:
        return "Its type and its driver are not known, since its agent does not report."
    if not there.is_sound:
        return "Its agent reports errors, or cannot see the host. Audit it."
    if (Mark.VFIO not in there.marks) != held.has_mdevs:
        return "Only one of the two hosts has mdevs."
    name = held.resource_class
    types = {offer.type for offer in there.offers if offer.resource_class == name}
    if len(types) != 1 or (held.types and types != held.types):
        return f"There {name} is {', '.join(sorted(types))}, another type."
    traits = scheduling.against_traits(mover.server.flavor, node, there, name)
    why = next(traits, None)
    return (
        why if why or (any_driver and not live) else _against_driver(held.report, there, live=live)
    )


def _spell(report: CardReport) -> str:
    return ".".join(map(str, report.driver))


def _against_driver(here: CardReport | None, there: CardReport, *, live: bool) -> str | None:
    """Nova compares no drivers, and a move fails or a guest loses its GPU only afterwards."""
    if not (here and here.driver):
        return "The server's driver is not known, which a live move must match." if live else None
    if live and Mark.MIGRATES_LIVE not in here.marks & there.marks:
        return "Nova, libvirt, QEMU or post-copy does not allow a live move. Run doctor on both."
    if live and here.driver != there.driver:
        return f"Its driver {_spell(there)} is not {_spell(here)}, as a live move needs."
    if here.driver[:1] != there.driver[:1] and not drivers.supports(_spell(there), _spell(here)):
        return f"Its driver {_spell(there)} takes no guest of the branch {here.driver[0]}."
    return None


def warning(here: CardReport | None, there: CardReport) -> str:
    """What may yet go wrong with a cold move that is allowed."""
    if not (here and here.driver):
        return "The server's card or driver cannot be read. Check that the type and driver suit."
    if _against_driver(here, there, live=False):
        return f"The driver there is {_spell(there)}. The guest may have no GPU until it has that."
    if here.driver[:1] != there.driver[:1]:
        return (
            f"The driver there is {_spell(there)}. A guest whose own is older than "
            f"{here.driver[0]} may lose its GPU."
        )
    return ""


def against_a_plan(
    hosts: Hosts,
    mover: MovableServer,
    source: Node,
    slices: Iterable[HeldSlice],
    cards: Sequence[ReportedCard],
    *,
    live: bool,
    any_driver: bool = False,
) -> str | None:
    """Takes all cards of one host, since Nova picks among those with a slice's class."""
    node = cards[0].node
    if why := against_host(hosts, mover, source, node):
        return why
    for held, card in itertools.product(slices, cards):
        if held.resource_class in held_classes(card):
            return f"Nova could give it the slice that is held on {card.address}."
        offers = any(offer.resource_class == held.resource_class for offer in card.report.offers)
        if offers and (
            why := against_card(mover, held, node, card.report, live=live, any_driver=any_driver)
        ):
            return why
    return None


def class_of(mover: MovableServer, source: ReportedCard) -> str:
    """That of its slice on the card. Empty if it has none there."""
    return next((name for p in source.providers for name in mover.held.get(p.uuid, ())), "")


def why_no_plan_moves_it(
    cloud: Cloud, mover: MovableServer, source: Node, staying: Container[str], *, live: bool
) -> str | None:
    if mover.server.uuid in staying:
        return "It is excluded."
    return why_it_stays(cloud, mover, source, live=live)
