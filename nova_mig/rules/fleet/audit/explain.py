"""Why a flavor does not boot, or how many more would."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

from nova_mig.model.cloud import Candidates, Cloud, Flavor, Node
from nova_mig.model.nova import UNITS_CLASS
from nova_mig.rules.fleet.audit import cards, fitting, specs
from nova_mig.rules.words import count, some

_DISABLED = "COMPUTE_STATUS_DISABLED"


@dataclass(frozen=True)
class Stage:
    name: str
    fits: int  # How many more servers get this far.
    detail: str


def wanted(cloud: Cloud, flavor: Flavor) -> Counter[str]:
    """The flavor's slices by class, whether it names that or an alias."""
    return specs.slices(flavor, specs.vf_classes(cloud)) + specs.devices(flavor, cloud.aliases)


def limited(cloud: Cloud, flavor: Flavor) -> Counter[str]:
    """Those that count against a quota."""
    direct = specs.slices(flavor, specs.vf_classes(cloud))
    units = Counter({UNITS_CLASS: specs.asked(flavor)[UNITS_CLASS]})
    return (wanted(cloud, flavor) if specs.limits_aliases(cloud) else direct) + units


def _noting_fallback(stage: Stage, hosts: Sequence[str]) -> Stage:
    if not hosts:
        return stage
    note = f"VCPU counts on {some(hosts, 3)}, unless Nova has disable_fallback_pcpu_query."
    return Stage(stage.name, stage.fits, f"{stage.detail} {note}".strip())


def in_service(cloud: Cloud, node: Node) -> bool:
    hypervisor = cloud.hypervisors.get(node.uuid) if cloud.hypervisors is not None else None
    known = cloud.hypervisors is None or bool(hypervisor and hypervisor.up and hypervisor.enabled)
    return known and _DISABLED not in node.traits


def stages(
    cloud: Cloud,
    flavor: Flavor,
    quota: Mapping[str, tuple[int, int]],
    able: Container[str] | None = None,
    candidates: Candidates | None = None,
) -> Iterator[Stage]:
    """Ends at the first that fails.

    quota has the limit and the use of each resource, and able the roots that would give one server
    its CPU and RAM. Where Placement's candidates differ from our own count, they are right.
    """
    for stage in _all_stages(cloud, flavor, quota, able, candidates):
        yield stage
        if not stage.fits:
            return


def _all_stages(
    cloud: Cloud,
    flavor: Flavor,
    quota: Mapping[str, tuple[int, int]],
    able: Container[str] | None,
    candidates: Candidates | None,
) -> Iterator[Stage]:
    known = specs.vf_classes(cloud) | specs.pci_classes(cloud)
    sure = {node.name for node in cloud.nodes if candidates and node.uuid in candidates.roots}
    slices = wanted(cloud, flavor)
    needs = fitting.needs_of(cloud, flavor, slices)
    fits = {
        node.name: fitting.sets(node, needs, flavor, traits=False, free=False)
        or int(node.name in sure)
        for node in cloud.nodes
    }
    asked = " and ".join(f"{number} {name}" for name, number in slices.items())
    if (absent := sorted(set(slices) - known)) and not sure:
        there = ", ".join(sorted(known)) or "nothing"
        yield Stage("class", 0, f"No VF offers {', '.join(absent)}. They offer {there}.")
    hosts = count(sum(map(bool, fits.values())), "host")
    lone = "No host has VFs for that. A request group is served by one VF, which has one slice."
    if specs.group_policy(flavor) == "isolate":
        lone += " Under group_policy=isolate each group needs a provider of its own."
    yield Stage(
        "class", sum(fits.values()), f"{hosts} can give {asked}." if any(fits.values()) else lone
    )

    def narrow(name: str, new: Mapping[str, int], lack: str) -> Stage:
        if name != "services":
            new = {host: number or int(host in sure) for host, number in new.items()}
        lost = [host for host, number in fits.items() if number and not new[host]]
        fits.update(new)
        return Stage(name, sum(fits.values()), f"{lack}: {some(lost, 3)}." if lost else "")

    def sets(free: bool) -> dict[str, int]:
        return {
            n.name: fits[n.name] and fitting.sets(n, needs, flavor, traits=True, free=free)
            for n in cloud.nodes
        }

    named = sorted(t for group in specs.groups(flavor) for t in (*group.required, *group.forbidden))
    yield narrow("traits", sets(False), f"Ruled out by {', '.join(named)}, in its request group")
    stage = narrow("free slices", sets(True), "All used or fenced")
    doubtful = [
        node.name
        for node in cloud.nodes
        if fits[node.name] and any(card.surplus for card in cards.of(node))
    ]
    warning = (
        f" Fewer will boot: {some(doubtful, 3)} cannot hold all that is offered."
        if doubtful
        else ""
    )
    yield Stage(stage.name, stage.fits, (stage.detail + warning).strip())
    root = specs.on_the_root(flavor)
    for name, amount in root.items():
        rooms = {
            node.name: fitting.room(node, name, amount, fits[node.name]) for node in cloud.nodes
        }
        older = [n for n in cloud.nodes if name == "PCPU" and specs.falls_back(flavor, n)]
        rooms.update((n.name, fitting.room(n, "VCPU", flavor.vcpus, fits[n.name])) for n in older)
        by_vcpu = [node.name for node in older if rooms[node.name]]
        yield _noting_fallback(narrow(name, rooms, f"Less than {amount} free"), by_vcpu)
    sized = {n.name: (fits[n.name] if able is None or n.uuid in able else 0) for n in cloud.nodes}
    if sized != fits:
        yield narrow("size", sized, "More CPU or RAM than one server may have there")
    if candidates and (candidates.complete or not sure):
        judged = {host: number * (host in sure) for host, number in fits.items()}
        refused = f"Placement refuses the request ({candidates.refusal.rstrip('.')})"
        yield narrow("Placement", judged, refused if candidates.refusal else "No candidate")
    serving = {node.name: fits[node.name] * in_service(cloud, node) for node in cloud.nodes}
    yield narrow("services", serving, "nova-compute is disabled, down or gone")
    most = sum(fits.values())
    if "PCPU" in root and "PCPU" not in quota:  # The former quotas count both as cores.
        root = {**root, "VCPU": flavor.vcpus}
    for name, amount in {"servers": 1, **root, **limited(cloud, flavor)}.items():
        if name in quota and quota[name][0] >= 0:
            limit, used = quota[name]
            most = min(most, max(0, limit - used) // amount)
            yield Stage(f"quota of {name}", most, f"The project uses {used} of {limit}.")
