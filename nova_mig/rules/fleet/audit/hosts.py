"""Findings about one host's tree, and about allocations and servers."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from nova_mig.model.cloud import Cloud, Node, Server, StrayAllocation
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.labels import OUR_PREFIX, VERIFIED
from nova_mig.model.placement import Provider
from nova_mig.rules.fleet.audit import specs
from nova_mig.rules.fleet.audit.cards import FleetCard, offer
from nova_mig.rules.host.checks.providers import misnamed
from nova_mig.rules.words import count, some


def on_host(name: str, command: str) -> str:
    return f"ssh -- {shlex.quote(name)} sudo nova-mig {command}"


def _vfs(providers: Sequence[Provider]) -> str:
    return some([provider.vf for provider in providers], 4)


def check(cloud: Cloud, node: Node, cards: Sequence[FleetCard]) -> Iterator[Finding]:
    yield from _compute_node(cloud, node, cards)
    yield from map(misnamed, node.misnamed)
    traits = {provider.traits for provider in node.vfs}
    managed = any(trait.startswith(OUR_PREFIX) for group in traits for trait in group)
    for card in cards:
        yield from _capacity(node, card)
        yield from _providers(node, card, managed and not card.pci)


def _compute_node(cloud: Cloud, node: Node, cards: Sequence[FleetCard]) -> Iterator[Finding]:
    if cloud.hypervisors is None:
        return
    free = count(sum(p.free for card in cards for p in card.providers), "free slice")
    if (hypervisor := cloud.hypervisors.get(node.uuid)) is None:
        uuids = " ".join([*node.children, node.uuid])
        yield Finding(
            "node-gone",
            Severity.ERROR,
            node.name,
            f"Nova lists no compute node for this tree, which still counts {free}. A host of the "
            "same name cannot register, and a cell that is down looks the same.",
            f"If the host is gone for good and no server holds it, run: printf '%s\\n' {uuids} "
            "| xargs -n 1 openstack resource provider delete",
        )
    elif not hypervisor.up:
        names = tuple(server.uuid for server in stranded(cloud, node))
        message, fix = (
            f"nova-compute is down, so no server can have its {free}.",
            on_host(node.name, "audit"),
        )
        if names:
            message += f" If the host is dead, so are these: {some(names, 10)}."
            fix = f"If the host is dead, power it off, and see server-stranded. If not, run: {fix}"
        severity = Severity.ERROR if names else Severity.WARNING
        yield Finding(
            "node-down",
            severity,
            node.name,
            message,
            fix if names else f"Run: {fix}",
            servers=names,
        )


def is_down(cloud: Cloud, node: Node) -> bool:
    hypervisor = (cloud.hypervisors or {}).get(node.uuid)
    return hypervisor is not None and not hypervisor.up


def stranded(cloud: Cloud, node: Node) -> list[Server]:
    """The host's servers that ask for a GPU."""
    known = {name for provider in node.vfs for name in provider.classes}
    passes_through = bool(node.pci or node.card_providers)
    return [
        server
        for server in cloud.servers or ()
        if server.node == node.name and server.status != "SOFT_DELETED"
        if specs.slices(server.flavor, known) or (passes_through and specs.aliases(server.flavor))
    ]


def _capacity(node: Node, card: FleetCard) -> Iterator[Finding]:
    if card.surplus:
        yield Finding(
            "capacity-impossible",
            Severity.ERROR,
            card.address,
            f"The providers of {card.address} offer {card.surplus}. The surplus draws servers "
            "that cannot boot.",
            f"Run: {on_host(node.name, 'audit' if card.pci else 'apply')}",
            vfs=tuple(provider.vf for provider in card.providers),
        )
    elif (unjudged := card.unjudged) and not (card.pci and offer(unjudged[0]) == 1):
        ways = "Add --snapshots" if card.pci else "Run the agent there, add --snapshots"
        yield Finding(
            "capacity-unjudged",
            Severity.INFO,
            card.address,
            f"Neither a trait nor a class names the profile of {count(len(unjudged), 'provider')} "
            f"on {card.address}, so it cannot be told from here whether the card holds them.",
            f"{ways}, or run: {on_host(node.name, 'audit')}",
            vfs=tuple(provider.vf for provider in unjudged),
        )


def _providers(node: Node, card: FleetCard, managed: bool) -> Iterator[Finding]:
    over, fenced, unverified = [], [], []
    for provider in card.providers:
        exceeded = any(held.used > held.capacity for held in provider.inventories)
        if exceeded and not (card.pci and provider.fenced):  # That is how such a card is drained.
            over.append(provider)
        elif provider.fenced:
            fenced.append(provider)
        elif managed and VERIFIED not in provider.traits and provider.free:
            unverified.append(provider)
    for provider in over:
        yield Finding(
            "capacity-exceeded",
            Severity.ERROR,
            provider.vf,
            f"More is allocated on {provider.vf} than it offers. Two servers share one slice, or "
            "a server's provider is fenced and it cannot migrate.",
            f"Run: openstack resource provider show --allocations {provider.uuid}; "
            f"{on_host(node.name, 'apply')}",
            vfs=(provider.vf,),
        )
    if unverified:
        yield Finding(
            "provider-unverified",
            Severity.WARNING,
            card.address,
            f"The agent has not verified {_vfs(unverified)}, so a server sent there may not boot. "
            "That is normal for a minute after a re-slice.",
            f"Run: {on_host(node.name, 'audit')}",
            vfs=tuple(provider.vf for provider in unverified),
        )
    if fenced:
        yield Finding(
            "provider-fenced",
            Severity.INFO,
            card.address,
            f"Fenced, and so drawing no server: {_vfs(fenced)}.",
            f"To see why, run: {on_host(node.name, 'audit')}",
            vfs=tuple(provider.vf for provider in fenced),
        )


def adds_up(node: Node, servers: Sequence[Server], known: set[str]) -> bool:
    """Whether the host's use is that of its servers' flavors.

    RAM counts too. Otherwise a leaked slice would cancel out a server that lacks one.
    """
    wanted: Counter[str] = Counter()
    for server in servers:
        wanted.update(specs.slices(server.flavor, known))
        wanted["MEMORY_MB"] += specs.on_the_root(server.flavor).get("MEMORY_MB", 0)
    used = Counter(
        {i.resource_class: i.used for i in node.inventories if i.resource_class == "MEMORY_MB"}
    )
    for provider in node.vfs:
        used.update({held.resource_class: held.used for held in provider.inventories})
    devices = sum(specs.aliases(server.flavor).total() for server in servers)
    return +used == +wanted and (not node.pci or devices == sum(p.used for p in node.pci))


def check_allocations(cloud: Cloud) -> Iterator[tuple[str | None, Finding]]:
    yield from ((stray.node, _stray(stray)) for stray in cloud.strays)
    down = {node.name for node in cloud.nodes if is_down(cloud, node)}  # An evacuation begins so.
    yield from ((s.node, _bereft(s)) for s in cloud.without_slices if s.node not in down)


def _stray(stray: StrayAllocation) -> Finding:
    consumer, provider = stray.consumer, stray.provider
    held, command = f"{consumer} holds {provider.vf}", "openstack resource provider allocation"
    if stray.server is None:
        return Finding(
            "allocation-orphan",
            Severity.ERROR,
            provider.vf,
            f"{held}, but is no server, and no migration under way. Nobody can have the slice.",
            f"Unless it is a deleted server that awaits reclaim, run: {command} delete {consumer}",
            vfs=(provider.vf,),
            servers=(consumer,),
        )
    return Finding(
        "allocation-misplaced",
        Severity.ERROR,
        provider.vf,
        f"Server {held}, but is on {stray.server.node or 'no host'}. Nobody can have the slice. "
        "After an evacuation, starting nova-compute here clears that.",
        f"Run: {command} unset --provider {provider.uuid} {consumer}",
        vfs=(provider.vf,),
        servers=(consumer,),
    )


def _bereft(server: Server) -> Finding:
    return Finding(
        "allocation-missing",
        Severity.ERROR,
        server.uuid,
        f"Server {server.uuid} does not hold the slices that its flavor {server.flavor.name} asks "
        "for. It has no GPU, or another server can be sent to its slice.",
        f"Run: openstack server migrate --wait {server.uuid} && "
        f"openstack server migration confirm {server.uuid}",
        servers=(server.uuid,),
    )
