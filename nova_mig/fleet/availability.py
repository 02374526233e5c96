"""Reads what availability counts, and publishes its figures."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nova_mig.errors import Unavailable
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Cloud, Flavor
from nova_mig.rules.fleet.audit import specs
from nova_mig.rules.fleet.plan import availability
from nova_mig.rules.fleet.plan.availability import Able, Room
from nova_mig.systems.openstack.http import NotFound

SPEC = "nova_mig:available"  # Nova's filters pass over a key with a scope that is not theirs.


def hosts_with_room(observer: FleetObserver, flavors: Sequence[Flavor]) -> Able:
    """One request for each size, however many flavors have it."""

    @functools.cache
    def able(*ways: tuple[tuple[str, int], ...]) -> frozenset[str] | None:
        return observer.hosts_with_room(list(map(dict, ways)))

    return {f.id: able(*(tuple(way.items()) for way in specs.ways_on_the_root(f))) for f in flavors}


def count(observer: FleetObserver, cloud: Cloud, flavors: Sequence[Flavor]) -> list[Room]:
    """Takes a cloud with its hosts. If anything is unread, no figure is known."""
    wanted = availability.gpu_flavors(cloud, flavors)
    traits = observer.attempt("traits", observer.placement.custom_traits)
    able = observer.attempt("the hosts' sizes", lambda: hosts_with_room(observer, wanted))
    if not cloud.whole or cloud.aggregates is None or traits is None or able is None:
        known = (flavor for flavor in flavors if flavor in wanted or SPEC in dict(flavor.specs))
        return [Room(flavor, None) for flavor in sorted(known, key=lambda flavor: flavor.name)]
    return availability.rooms(replace(cloud, traits=traits), wanted, able)


def publish(
    observer: FleetObserver, flavors: Sequence[Flavor], figures: Mapping[Flavor, int | None]
) -> tuple[int, list[Exception]]:
    """A flavor without a figure loses the spec. Returns how many were written, and the failures."""
    written, failures = 0, list[Exception]()
    texts = {flavor: "unknown" if n is None else str(n) for flavor, n in figures.items()}
    for flavor in (f for f in flavors if dict(f.specs).get(SPEC) != texts.get(f)):
        try:
            with contextlib.suppress(NotFound):  # It has just been deleted.
                if flavor in texts:
                    observer.compute.set_specs(flavor.id, {SPEC: texts[flavor]})
                else:
                    observer.compute.unset_spec(flavor.id, SPEC)
                written += 1
        except Unavailable as error:
            failures.append(Unavailable(f"{flavor.name} keeps an old {SPEC}: {error}"))
    return written, failures
