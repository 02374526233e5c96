"""The flavors that keep a hold to its project."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nova_mig.model.channel import HOLD_FLAVOR, CardProvider, SliceHold
from nova_mig.model.cloud import Cloud, Flavor
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.labels import HELD
from nova_mig.rules.channel import holds
from nova_mig.rules.fleet.audit import specs

UNTIL_SPEC = "nova_mig:held_until"


def in_force(cloud: Cloud) -> Iterator[tuple[CardProvider, SliceHold]]:
    for provider in (provider for node in cloud.nodes for provider in node.card_providers):
        yield from ((provider, hold) for hold in holds.of(provider, cloud.observed_at))


def is_of_a_hold(flavor: Flavor) -> bool:
    return flavor.id.startswith(HOLD_FLAVOR)


def for_a_project(flavor: Flavor, resource_class: str, key: int) -> Flavor:
    """The same, but able to have the slices of that key, and of no other."""
    suffix = next(g.suffix for g in specs.groups(flavor) if resource_class in g.resources)
    kept = [
        (k, v) for k, v in flavor.specs if not (k.endswith(f":{HELD}") or k.startswith("nova_mig:"))
    ]
    others = (
        (f"trait{suffix}:{t}", "forbidden")
        for t in holds.KEY_TRAITS
        if t not in holds.traits_of(key)
    )
    return replace(flavor, specs=tuple(sorted((*kept, *others))))


def mending(flavors: Sequence[Flavor], resource_class: str) -> dict[str, str]:
    """For each flavor that could take a held slice, the command that mends it."""
    found = {}
    for flavor in (flavor for flavor in flavors if not is_of_a_hold(flavor)):
        own = (g for g in specs.groups(flavor) if g.resources.get(resource_class))
        if keys := [
            f"--property=trait{g.suffix}:{HELD}=forbidden" for g in own if HELD not in g.forbidden
        ]:
            found[flavor.name] = shlex.join(["openstack", "flavor", "set", *keys, "--", flavor.id])
    return found


def ended(cloud: Cloud, flavors: Sequence[Flavor]) -> list[Flavor]:
    """By its own time too, since its hold may be newer than our look at Placement."""
    live = {hold.flavor for _, hold in in_force(cloud)}
    found = [f for f in flavors if cloud.whole and is_of_a_hold(f) and f.id not in live]
    times = {flavor: dict(flavor.specs).get(UNTIL_SPEC, "") for flavor in found}
    return [f for f in found if not (times[f].isdecimal() and int(times[f]) > cloud.observed_at)]


def check(cloud: Cloud, clean: str) -> Iterator[Finding]:
    held = {n for node in cloud.nodes for p in node.vfs if HELD in p.traits for n in p.classes}
    for resource_class in sorted(held):
        for name, command in mending(cloud.flavors or (), resource_class).items():
            message = f"It can take the slices of {resource_class} that are held for a project."
            yield Finding("hold-evaded", Severity.WARNING, name, message, f"Run: {command}")
    for flavor in ended(cloud, cloud.flavors or ()):
        message = "It was made for a hold that has ended."
        yield Finding(
            "hold-flavor-left", Severity.INFO, flavor.name, message, f"Run: {clean} --yes"
        )
