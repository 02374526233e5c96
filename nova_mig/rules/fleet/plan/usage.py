"""Slice-hours, and requests that found no host, from Nova's records of servers."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nova_mig.model.cloud import Cloud, Flavor, Life
from nova_mig.model.pci import Alias
from nova_mig.rules.fleet.audit import specs

LIMITS = (
    "Nova's records have only a server's last flavor, so a resize counts for its whole life.",
    "Time spent stopped counts, and so does time spent shelved, unless the server still is.",
    "Deleted servers are missing once their rows have been archived.",
    "A build with no host may have lacked CPU or RAM, and a retry counts again. One that was "
    "deleted before it had a host counts too.",
    "Requests that a quota refused, and resizes or unshelves with no host, leave no record.",
)


@dataclass
class Row:
    project: str
    resource_class: str
    servers: int = 0
    slice_hours: float = 0
    no_host: int = 0


def asked(flavor: Flavor, known: set[str], aliases: Mapping[str, Alias] | None) -> Counter[str]:
    """An alias whose class is not known stands under its own name."""
    found = specs.slices(flavor, known) + specs.devices(flavor, aliases)
    unknown = {name: n for name, n in specs.aliases(flavor).items() if name not in (aliases or {})}
    return found + Counter({f"alias:{name}": number for name, number in unknown.items()})


def tally(cloud: Cloud, lives: Iterable[Life], since: float, until: float) -> list[Row]:
    known, rows = specs.vf_classes(cloud), dict[tuple[str, str], Row]()
    for life in lives:
        hours = (min(life.ended or until, until) - max(life.created, since)) / 3600
        ran, failed = (
            life.has_run and hours > 0,
            life.found_no_host and since <= life.created < until,
        )
        for name, number in (
            asked(life.flavor, known, cloud.aliases).items() if ran or failed else ()
        ):
            row = rows.setdefault((life.project, name), Row(life.project, name))
            row.servers += ran
            row.slice_hours += number * hours if ran else 0
            row.no_host += failed
    return [rows[key] for key in sorted(rows)]
