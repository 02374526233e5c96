"""A card's report as traits. A stored format.

No trait has a time or a UUID in it, since Placement keeps each name for good.
"""

import functools
import re
from collections.abc import Iterator

from nova_mig.model.channel import HEARTBEAT, CardReport, Holder, Mark, Offered
from nova_mig.model.gpu import TYPE_PREFIX
from nova_mig.model.layout import Profile
from nova_mig.rules.slices import notation, solver

VERSION = 1
PREFIX = f"{HEARTBEAT}_"
_LONGEST = 255
_N = r"(\d{1,9})"
_FORMS = {
    "VERSION": _N,
    "MODEL": r"(\w*)",
    "DRIVER": r"(\d{1,9}(?:_\d{1,9})*)",
    "IS": r"(\w+)",
    "UNMET": r"(\w+)",
    "PROFILE": rf"{_N}_UNITS_{_N}_MOST_{_N}_SIZE_{_N}_AT((?:_\d\d?)+)_NAME_(\d+G_\w+)",
    "SLICE": rf"{_N}_OF_{_N}",
    "HELD": rf"{_N}(?:_BY_(\d{{1,3}})_TYPE_{_N})?",
    "OFFER": rf"{_N}_OF_TYPE_{_N}(?:_ON_{_N})?_AS_(\w+)",
    "REAL": rf"{_N}_AS_(\w+)",
}


def _number(kind: str) -> str:
    return kind.removeprefix(TYPE_PREFIX)


def _records(report: CardReport) -> Iterator[str]:
    yield f"VERSION_{VERSION}"
    yield f"MODEL_{notation.as_class(report.model)}"
    if report.driver:
        yield f"DRIVER_{'_'.join(map(str, report.driver))}"
    yield from (f"IS_{mark.name}" for mark in report.marks)
    yield from (f"UNMET_{code.upper().replace('-', '_')}" for code in report.unmet)
    for p in report.profiles:
        sizes = f"UNITS_{p.compute_units}_MOST_{p.max_count}_SIZE_{p.size}"
        starts = "_".join(map(str, p.starts))
        yield f"PROFILE_{p.id}_{sizes}_AT_{starts}_NAME_{notation.as_class(p.name)}"
    yield from (f"SLICE_{place.start}_OF_{place.profile_id}" for place in report.slices)
    for holder in report.holders:
        by = "" if holder.function is None else f"_BY_{holder.function}_TYPE_{_number(holder.type)}"
        yield f"HELD_{holder.start}{by}"
    for offer in report.offers:
        on = "" if offer.profile_id is None else f"_ON_{offer.profile_id}"
        yield f"OFFER_{offer.vfs}_OF_TYPE_{_number(offer.type)}{on}_AS_{offer.resource_class}"
    yield from (f"REAL_{number}_AS_{name}" for name, number in report.real)


def encode(report: CardReport) -> tuple[str, ...]:
    """What is too long for a trait is left out, so that the reader does not know it."""
    names = (PREFIX + record for record in _records(report))
    return tuple(sorted(name for name in names if len(name) <= _LONGEST))


@functools.lru_cache(4096)
def _record(trait: str) -> tuple[str, tuple[str, ...]]:
    """A later release may add kinds of record to the same version."""
    kind, _, rest = trait.removeprefix(PREFIX).partition("_")
    if not trait.startswith(PREFIX) or kind not in _FORMS:
        return "", ()
    if not (match := re.fullmatch(_FORMS[kind], rest)):
        raise ValueError(f"it is malformed at {trait[:80]}")
    return kind, match.groups()


@functools.lru_cache(256)
def _profiles(records: tuple[tuple[str, ...], ...]) -> tuple[Profile, ...]:
    found = []
    for key, units, most, size, starts, name in records:
        compute, memory, *more = name.lower().split("_")
        variant = "-me" if more == ["no", "me"] else f"+{'.'.join(more)}" if more else ""
        at = tuple(map(int, starts.split("_")[1:]))
        name = f"{compute}.{memory}{variant}"
        found.append(Profile(int(key), name, int(units), int(most), int(size), at))
    return tuple(found)


@functools.lru_cache(4096)
def decode(traits: tuple[str, ...]) -> CardReport:
    """Raises ValueError with the cause."""
    versions = [
        t.removeprefix(f"{PREFIX}VERSION_") for t in traits if t.startswith(f"{PREFIX}VERSION_")
    ]
    if versions != [str(VERSION)]:
        is_newer = any(text.isdecimal() and int(text) > VERSION for text in versions)
        raise ValueError("it is from a newer nova-mig" if is_newer else "it has no version")
    records: dict[str, list[tuple[str, ...]]] = {kind: [] for kind in ("", *_FORMS)}
    for kind, fields in map(_record, traits):
        records[kind].append(fields)
    profiles = _profiles(tuple(records["PROFILE"]))
    slices = solver.at(profiles, [(int(start), int(key)) for start, key in records["SLICE"]])
    if slices is None:
        raise ValueError("its slices do not fit the card")
    marks = {name for (name,) in records["IS"]}
    return CardReport(
        model=" ".join(name.replace("_", " ") for (name,) in records["MODEL"]),
        driver=tuple(int(part) for (text,) in records["DRIVER"][:1] for part in text.split("_")),
        profiles=profiles,
        slices=slices,
        holders=frozenset(
            Holder(int(start), int(vf) % 256, TYPE_PREFIX + kind)
            if vf
            else Holder(int(start), None)
            for start, vf, kind in records["HELD"]
        ),
        offers=frozenset(
            Offered(TYPE_PREFIX + kind, name, int(vfs), int(key) if key else None)
            for vfs, kind, key, name in records["OFFER"]
        ),
        real=frozenset((name, int(number)) for number, name in records["REAL"]),
        marks=frozenset(mark for mark in Mark if mark.name in marks),
        unmet=frozenset(name.lower().replace("_", "-") for (name,) in records["UNMET"]),
    )
