"""What a flavor asks of Placement."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from nova_mig.model.cloud import Cloud, Flavor, Node
from nova_mig.model.nova import DEFAULT_CLASS, UNITS_CLASS
from nova_mig.model.pci import Alias

ALIAS_KEY = "pci_passthrough:alias"
_KEY = re.compile(r"(resources|trait)([a-zA-Z0-9_-]{0,64}):(.+)")
_PROFILE = re.compile(r"(?:^|_)(\d{1,2})G_?(\d{1,3})GB(?:_|$)")


@dataclass(frozen=True)
class Group:
    suffix: str  # Empty for the group that also has CPU, RAM and disk.
    resources: dict[str, int]
    required: frozenset[str]
    forbidden: frozenset[str]


@functools.lru_cache(1024)
def _groups(specs: tuple[tuple[str, str], ...]) -> tuple[Group, ...]:
    resources: defaultdict[str, dict[str, int]] = defaultdict(dict)
    traits: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for key, value in specs:
        if not (match := _KEY.fullmatch(key)):
            continue
        if match[1] == "trait":
            traits[match[2], value].add(match[3])
        elif re.fullmatch(r"\s*[0-9]{1,9}\s*", value):  # Nova passes over any other amount.
            resources[match[2]][match[3]] = int(value)
    return tuple(
        Group(
            suffix,
            resources[suffix],
            frozenset(traits[suffix, "required"]),
            frozenset(traits[suffix, "forbidden"]),
        )
        for suffix in sorted({"", *resources, *(suffix for suffix, _ in traits)})
    )


def groups(flavor: Flavor) -> tuple[Group, ...]:
    """The first is the one without a suffix."""
    return _groups(flavor.specs)


def asked(flavor: Flavor) -> Counter[str]:
    return sum((Counter(group.resources) for group in groups(flavor)), Counter())


@functools.lru_cache(1024)
def profile_of_class(name: str) -> tuple[int, str] | None:
    """The compute units and the profile that a class or a trait names, as 1G_5GB does."""
    match = _PROFILE.search(name)
    return (int(match[1]), f"{match[1]}g.{match[2]}gb") if match else None


def looks_like_gpu(name: str) -> bool:
    return (
        name == DEFAULT_CLASS or "_MIG_" in name or "VGPU" in name or bool(profile_of_class(name))
    )


def aliases(flavor: Flavor) -> Counter[str]:
    """How many devices it asks for by each alias."""
    found: Counter[str] = Counter()
    for item in dict(flavor.specs).get(ALIAS_KEY, "").split(","):
        if match := re.fullmatch(r"\s*([^:]+?)\s*:\s*([0-9]{1,4})\s*", item):
            found[match[1]] += int(match[2])
    return found


def alias_groups(flavor: Flavor, known: Mapping[str, Alias] | None) -> list[Group]:
    """Nova makes a request group of each device."""
    asked = ((known or {}).get(name) for name in aliases(flavor).elements())
    return [
        Group(f"_alias{number}", {alias.resource_class: 1}, frozenset(alias.traits), frozenset())
        for number, alias in enumerate(asked)
        if alias and alias.resource_class
    ]


def devices(flavor: Flavor, known: Mapping[str, Alias] | None) -> Counter[str]:
    """The classes behind its aliases."""
    return Counter(name for group in alias_groups(flavor, known) for name in group.resources)


def pci_classes(cloud: Cloud) -> set[str]:
    return {name for node in cloud.nodes for provider in node.pci for name in provider.classes}


def limits_aliases(cloud: Cloud) -> bool:
    """Only from Nova 34 do unified limits count devices. That release marks its providers."""
    return any("OWNER_NOVA" in node.traits for node in cloud.nodes)


def vf_classes(cloud: Cloud) -> set[str]:
    return {i.resource_class for node in cloud.nodes for p in node.vfs for i in p.inventories}


def slices(flavor: Flavor, known: set[str]) -> Counter[str]:
    """Takes the classes that VFs offer."""
    return Counter({n: k for n, k in asked(flavor).items() if n in known or looks_like_gpu(n)})


def _pinned_by_mask(mask: str, vcpus: int) -> int:
    """A mask is like 0-3,^2. One that begins with ^ takes from all."""
    named: dict[str, set[int]] = {
        "": set(range(vcpus) if mask.strip()[:1] == "^" else ()),
        "^": set(),
    }
    for sign, first, last in re.findall(r"(\^?)(\d{1,4})(?:-(\d{1,4}))?", mask):
        named[sign].update(range(int(first), int(last or first) + 1))
    return len(named[""] - named["^"])


def _cpus(flavor: Flavor) -> dict[str, int]:
    given = dict(flavor.specs)
    policy, emulator = given.get("hw:cpu_policy"), given.get("hw:emulator_threads_policy")
    if policy not in ("dedicated", "mixed"):
        return {"VCPU": flavor.vcpus}
    pinned = flavor.vcpus
    if policy == "mixed":
        mask = given.get("hw:cpu_dedicated_mask") or given.get("hw:cpu_realtime_mask", "^")
        pinned = _pinned_by_mask(mask, flavor.vcpus)
    return {"VCPU": flavor.vcpus - pinned, "PCPU": pinned + (emulator == "isolate")}


def has_fallback(flavor: Flavor) -> bool:
    """The scheduler then asks once more, for VCPU, which a host with vcpu_pin_set offers."""
    return dict(flavor.specs).get("hw:cpu_policy") == "dedicated"


def falls_back(flavor: Flavor, node: Node) -> bool:
    return has_fallback(flavor) and all(i.resource_class != "PCPU" for i in node.inventories)


def on_the_root(flavor: Flavor, *, fallback: bool = False) -> dict[str, int]:
    cpus = {"VCPU": flavor.vcpus} if fallback else _cpus(flavor)
    usual = {**cpus, "MEMORY_MB": flavor.ram, "DISK_GB": flavor.disk_gb}
    named = {n: k for n, k in asked(flavor).items() if n in (*usual, "PCPU", "VCPU", UNITS_CLASS)}
    zeroed = {name for group in groups(flavor) for name, k in group.resources.items() if not k}
    if {"PCPU", "VCPU"} & set(named):
        zeroed |= {"PCPU", "VCPU"}
    return {**{n: k for n, k in usual.items() if k and n not in zeroed}, **named}


def on_host(flavor: Flavor, node: Node) -> dict[str, int]:
    return on_the_root(flavor, fallback=falls_back(flavor, node))


def ways_on_the_root(flavor: Flavor) -> list[dict[str, int]]:
    """One for each request that the scheduler makes."""
    fallback = [on_the_root(flavor, fallback=True)] if has_fallback(flavor) else []
    return [on_the_root(flavor), *fallback]


def group_policy(flavor: Flavor) -> str | None:
    """Nova supplies one only if the flavor itself has at most one group with a suffix."""
    given = dict(flavor.specs).get("group_policy")
    own = [group for group in groups(flavor)[1:] if any(group.resources.values())]
    return given if given in ("none", "isolate") else "none" if len(own) < 2 else None


def query(
    flavor: Flavor, known: Mapping[str, Alias] | None, root: Mapping[str, int]
) -> dict[str, str]:
    """What the scheduler asks Placement, less what an image or a network adds."""
    numbered = {name for group in groups(flavor)[1:] for name in group.resources}
    plain = {name: n for name, n in root.items() if name not in numbered}
    found = {}
    for group in (*groups(flavor), *alias_groups(flavor, known)):
        amounts = group.resources if group.suffix else {**plain, **group.resources}
        traits = [*sorted(group.required), *(f"!{name}" for name in sorted(group.forbidden))]
        found[f"resources{group.suffix}"] = ",".join(f"{k}:{n}" for k, n in amounts.items() if n)
        found[f"required{group.suffix}"] = ",".join(traits)
    found["group_policy"] = group_policy(flavor) or ""
    return {key: value for key, value in found.items() if value}
