"""Findings about flavors and classes on cards without mdevs, which flavors reach by an alias."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from nova_mig.model.cloud import Cloud, Flavor
from nova_mig.model.finding import Finding, Severity
from nova_mig.rules.fleet.audit import cards, specs
from nova_mig.rules.host.checks import scheduling
from nova_mig.rules.host.config import naming
from nova_mig.rules.slices.notation import as_flavor


def card_classes(cloud: Cloud) -> set[str]:
    found = (card for node in cloud.nodes if node.pci for card in cards.of(node) if card.pci)
    return {name for card in found for name in card.providers[0].classes}


def check(cloud: Cloud) -> Iterator[Finding]:
    on_cards, with_mdevs = card_classes(cloud), specs.vf_classes(cloud)
    by_pci, flavors = specs.pci_classes(cloud), cloud.flavors or ()
    for flavor in flavors:
        for name in sorted(by_pci.intersection(specs.asked(flavor))):
            yield _no_device(cloud, flavor, name, name in with_mdevs)
        if cloud.aliases is not None:
            yield from _unoffered(cloud, flavor, by_pci)
        wanted = specs.devices(flavor, cloud.aliases)
        if (number := sum(wanted[name] for name in on_cards if specs.profile_of_class(name))) > 1:
            yield several_slices(flavor, number)
    yield from _wrong_types(cloud)
    if cloud.aliases is not None or not any(map(specs.aliases, flavors)):
        asked = {n for f in flavors for n in (*specs.devices(f, cloud.aliases), *specs.asked(f))}
        yield from (_unrequested(cloud, name) for name in sorted(on_cards - asked))


def several_slices(flavor: Flavor, number: int) -> Finding:
    return Finding(
        "flavor-several-slices",
        Severity.INFO,
        flavor.name,
        f"It asks for {number} slices. One process can use only one, so they do not add up to a "
        "larger GPU.",
        "For one large job, offer a flavor with a larger profile.",
    )


def _wrong_types(cloud: Cloud) -> Iterator[Finding]:
    """A whole card is one device, so a provider with several has VFs."""
    found = (card for node in cloud.nodes if node.pci for card in cards.of(node) if card.pci)
    sizes = defaultdict(list)
    for held in (held for card in found for held in card.providers[0].inventories):
        sizes[held.resource_class].append(held.capacity)
    for alias in (cloud.aliases or {}).values():
        name = alias.resource_class or ""
        if not alias.takes_vfs and sizes[name] and min(sizes[name]) > 1:
            yield scheduling.wrong_type(alias, name)


def _alias_for(cloud: Cloud, name: str) -> tuple[str, str]:
    """With what must be done first, if no alias for the class is known."""
    for alias in (cloud.aliases or {}).values():
        if alias.resource_class == name:
            return alias.name, "Run:"
    first = "Give nova-api the alias that nova-mig config generate prints on the host, and run:"
    return as_flavor(name), first


def _no_device(cloud: Cloud, flavor: Flavor, name: str, has_mdevs_too: bool) -> Finding:
    hosts = {node.name for node in cloud.nodes if any(name in p.classes for p in node.pci)}
    there = (server for server in cloud.servers or () if server.node in hosts)
    servers = tuple(server.uuid for server in there if name in specs.asked(server.flavor))
    if has_mdevs_too:
        fix = (
            f"Hosts with mdevs offer {name} too, so give the cards of {min(hosts)} and its like a "
            "class of their own. Drain each, put the output of nova-mig config generate "
            f"--class-rule '*={naming.pci_twin(name)}' in nova.conf, and restart nova-compute."
        )
    else:
        alias, first = _alias_for(cloud, name)
        keys = (f"resources{g.suffix}:{name}" for g in specs.groups(flavor) if name in g.resources)
        unset = shlex.join(word for key in keys for word in ("--property", key))
        wanted = specs.aliases(flavor)
        wanted[alias] += specs.asked(flavor)[name]
        value = ",".join(f"{each}:{number}" for each, number in wanted.items())
        fix = (
            f"{first} openstack flavor unset {unset} -- {shlex.quote(flavor.id)} && openstack "
            f"flavor set --property {shlex.quote(f'{specs.ALIAS_KEY}={value}')} -- "
            f"{shlex.quote(flavor.id)}"
        )
    return Finding(
        "flavor-no-device",
        Severity.ERROR,
        flavor.name,
        f"It asks for {name} by resources:, and a PCI card on {min(hosts)} offers that class. Nova "
        "attaches such a device only for an alias, so a server there goes ACTIVE with no GPU.",
        fix,
        servers=servers,
    )


def _unoffered(cloud: Cloud, flavor: Flavor, offered: set[str]) -> Iterator[Finding]:
    for name in specs.aliases(flavor):
        alias = (cloud.aliases or {}).get(name)
        if alias is None:
            cause, fix = "which the given files do not define", "Add that alias for nova-api"
        elif specs.looks_like_gpu(wanted := alias.resource_class or "") and wanted not in offered:
            cause, fix = f"but no card offers its class {wanted} now", "Slice a card for it"
        else:
            continue
        yield Finding(
            "flavor-unoffered",
            Severity.WARNING,
            flavor.name,
            f"It asks for the alias {name}, {cause}, so it cannot boot.",
            f"{fix}, or change the flavor's {specs.ALIAS_KEY}.",
        )


def _unrequested(cloud: Cloud, name: str) -> Finding:
    alias, first = _alias_for(cloud, name)
    words = shlex.join(["--property", f"{specs.ALIAS_KEY}={alias}:1", "--", alias])
    return Finding(
        "class-unrequested",
        Severity.WARNING,
        name,
        f"Cards without mdevs offer {name}, but no flavor has an alias for it, so they stay idle.",
        f"{first} openstack flavor create --vcpus 4 --ram 16384 --disk 40 {words}",
    )
