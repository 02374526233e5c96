"""Findings about flavors, classes and traits. They need the whole cloud."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from nova_mig.model.cloud import Cloud, Flavor
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.labels import OUR_PREFIX
from nova_mig.rules.fleet.audit import aliases, specs
from nova_mig.rules.fleet.audit.specs import Group
from nova_mig.rules.nova.mapping import SEVERAL_GROUPS
from nova_mig.rules.slices.notation import as_flavor


def offered_traits(cloud: Cloud) -> set[str]:
    groups = {p.traits for node in cloud.nodes for p in node.vfs}
    own = (trait for node in cloud.nodes for trait in (*node.traits, *node.other_traits))
    return {*own, *(trait for group in groups for trait in group)}


def offered_classes(cloud: Cloud) -> set[str]:
    roots = {held.resource_class for node in cloud.nodes for held in node.inventories}
    return roots.union(specs.vf_classes(cloud), *(node.other_classes for node in cloud.nodes))


def _attach_several(cloud: Cloud, releases: Mapping[str, int | None]) -> bool:
    """Whether every host with mdevs is known to attach those of more than one request group."""
    return all(
        "OWNER_NOVA" in node.traits or (releases.get(node.name) or 0) >= SEVERAL_GROUPS
        for node in cloud.nodes
        if node.vfs
    )


def check(
    cloud: Cloud, clean: str, releases: Mapping[str, int | None], mapped: set[str]
) -> Iterator[Finding]:
    """Takes each host's Nova where a snapshot tells it, and what a re-slice would offer."""
    if cloud.flavors is None or not cloud.whole:
        return
    known, classes, traits = specs.vf_classes(cloud), offered_classes(cloud), offered_traits(cloud)
    inventories = (i for node in cloud.nodes for p in node.vfs for i in p.inventories)
    roomy = {held.resource_class for held in inventories if held.capacity > 1} | (classes - known)
    of_vfs = {trait for node in cloud.nodes for p in node.vfs for trait in p.traits}
    several = _attach_several(cloud, releases)
    for flavor in cloud.flavors:
        # Any custom class that nobody offers may have been a GPU's.
        lacking = (name for name in specs.asked(flavor) if name not in classes)
        if specs.slices(flavor, known) or any(name.startswith("CUSTOM_") for name in lacking):
            yield from _unoffered(flavor, classes | mapped, traits | mapped)
            yield from _shape(flavor, known, roomy, of_vfs, several)
    in_use = [*cloud.flavors, *(server.flavor for server in cloud.servers or ())]
    asked = {name for flavor in cloud.flavors for name in specs.asked(flavor)}
    yield from aliases.check(cloud)
    # A flavor for a class that a PCI card has too would boot there with no GPU.
    for name in sorted(known - asked - specs.pci_classes(cloud)):
        slug = shlex.quote(as_flavor(name))
        yield Finding(
            "class-unrequested",
            Severity.WARNING,
            name,
            f"Hosts offer {name}, but no flavor asks for it, so those slices stay idle.",
            "Run: openstack flavor create --vcpus 4 --ram 16384 --disk 40 --property "
            f"resources:{name}=1 {slug}",
        )
    distinct = list({flavor.specs: flavor for flavor in in_use}.values())
    yield from _leftovers(cloud, distinct, classes | mapped, traits, clean)


def _properties(words: list[str]) -> str:
    return " ".join(f"--property {shlex.quote(word)}" for word in words)


def _unoffered(flavor: Flavor, classes: set[str], traits: set[str]) -> Iterator[Finding]:
    keys = [
        f"{kind}{group.suffix}:{name}"
        for group in specs.groups(flavor)
        for kind, names, offered in (
            ("resources", [name for name, amount in group.resources.items() if amount], classes),
            ("trait", sorted(group.required), traits),
        )
        for name in names
        if name not in offered
    ]
    if keys:
        yield Finding(
            "flavor-unoffered",
            Severity.WARNING,
            flavor.name,
            f"It asks for {', '.join(keys)}, which no provider offers now, so it cannot boot.",
            f"Slice a card for it, or run: openstack flavor unset {_properties(keys)} -- "
            f"{shlex.quote(flavor.id)}, and set what is meant.",
        )


def _edit(flavor: Flavor, old: list[str], new: list[str]) -> str:
    commands = (
        f"openstack flavor {verb} {_properties(words)} -- {shlex.quote(flavor.id)}"
        for verb, words in (("unset", old), ("set", new))
        if words
    )
    return f"Run: {' && '.join(commands)}"


def _to_one_slice(flavor: Flavor, wanted: Counter[str]) -> str:
    """A group that loses its slice loses its traits too, or Placement refuses it."""
    first, *others = (g for g in specs.groups(flavor) if wanted.keys() & g.resources.keys())
    kept = next(name for name in first.resources if name in wanted)
    old = [
        f"resources{group.suffix}:{name}"
        for group in (first, *others)
        for name in group.resources
        if name in wanted and (group, name) != (first, kept)
    ]
    old += [f"trait{g.suffix}:{t}" for g in others for t in sorted(g.required | g.forbidden)]
    return (
        f"Nova before {SEVERAL_GROUPS} (2026.1) attaches only the first request group's vGPU, and "
        "a host may be that old. Until all are newer, ask for one slice. "
        + _edit(flavor, old, [f"resources{first.suffix}:{kept}=1"])
    )


def _to_a_group_each(flavor: Flavor, group: Group, here: dict[str, int], of_vfs: set[str]) -> str:
    units = [name for name, n in here.items() for _ in range(min(n, 16))]
    # A trait of a VF counts only in the group of its resource.
    asked = {
        **dict.fromkeys(sorted(group.required), "required"),
        **dict.fromkeys(sorted(group.forbidden), "forbidden"),
    }
    moved = {t: how for t, how in asked.items() if group.suffix or t in of_vfs}
    old = [f"resources{group.suffix}:{n}" for n in here]
    old += [f"trait{group.suffix}:{trait}" for trait in moved]
    new = [f"resources_gpu{i}:{n}=1" for i, n in enumerate(units)]
    new += [f"trait_gpu{i}:{t}={how}" for i in range(len(units)) for t, how in moved.items()]
    return _edit(flavor, old, [*new, "group_policy=isolate"])


def _shape(
    flavor: Flavor, known: set[str], roomy: set[str], of_vfs: set[str], several: bool
) -> Iterator[Finding]:
    wanted = specs.slices(flavor, known)
    providers = 0
    for group in specs.groups(flavor):
        here = {name: n for name, n in group.resources.items() if name in wanted and n}
        providers += len(here)
        too_many = any(n > 1 and name not in roomy for name, n in here.items())
        if too_many or (group.suffix and len(here) > 1):
            cause = "several slices in one request group, which no VF can give"
            fix = _to_a_group_each(flavor, group, here, of_vfs)
            yield _unsatisfiable(flavor, cause, fix if several else _to_one_slice(flavor, wanted))
            return
    if specs.group_policy(flavor) is None:
        cause = "several request groups with no group_policy, which Placement refuses"
        fix = _edit(flavor, [], ["group_policy=none"])
        yield _unsatisfiable(
            flavor, cause, fix if several or providers < 2 else _to_one_slice(flavor, wanted)
        )
    elif wanted.total() > 1:
        found = aliases.several_slices(flavor, wanted.total())
        if not several and providers > 1:
            found = replace(found, severity=Severity.WARNING, fix=_to_one_slice(flavor, wanted))
        yield found


def _unsatisfiable(flavor: Flavor, cause: str, fix: str) -> Finding:
    message = f"It asks for {cause}, so it never boots."
    return Finding("flavor-unsatisfiable", Severity.ERROR, flavor.name, message, fix)


def _leftovers(
    cloud: Cloud, flavors: list[Flavor], classes: set[str], traits: set[str], clean: str
) -> Iterator[Finding]:
    groups = [group for flavor in flavors for group in specs.groups(flavor)]
    groups += [group for flavor in flavors for group in specs.alias_groups(flavor, cloud.aliases)]
    # Without the aliases, any class that we would give a PCI card may be behind one.
    hidden = cloud.aliases is None and any(map(specs.aliases, flavors))
    asked = {
        name for group in groups for name in (*group.resources, *group.required, *group.forbidden)
    }
    for name in sorted((cloud.classes or frozenset()) - classes - asked):
        if hidden and name.startswith("CUSTOM_PCI_"):
            continue
        if (
            name.startswith("CUSTOM_")
            and specs.looks_like_gpu(name)
            and not name.startswith(OUR_PREFIX)
        ):
            yield Finding(
                "class-unused",
                Severity.INFO,
                name,
                f"Nothing offers or asks for {name}. It may be left from a rename.",
                f"Run: {clean} --class {name} --yes",
            )
    for name in sorted((cloud.traits or frozenset()) - traits - asked):
        if name.startswith(OUR_PREFIX):  # Ours come into use again with the next layout.
            continue
        if specs.looks_like_gpu(name) or "NVIDIA" in name:
            yield Finding(
                "trait-unused",
                Severity.INFO,
                name,
                f"No provider has {name}, and no flavor names it. It may be left from a rename.",
                f"Run: openstack trait delete {name}",
            )
