"""The JSON of [pci] device_spec, as Nova parses it."""

import json
import re
from collections.abc import Iterator
from typing import Any

import os_resource_classes
from oslo_utils import strutils

from nova_mig.model.pci import LIVE_MIGRATABLE, DeviceSpec

_FIELDS = {"domain": (4, 0xFFFF), "bus": (2, 0xFF), "slot": (2, 0x1F), "function": (1, 7)}


def parse(text: str, where: str, old_name: bool) -> Iterator[DeviceSpec]:
    """Raises ValueError where Nova stops. Its text quotes nothing of the value."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    for entry in document if isinstance(document, list) else [document]:
        if not isinstance(entry, dict):
            raise ValueError("it is no JSON object, nor a list of them")
        if entry.get("devname") and entry.get("address"):
            raise ValueError("it has both devname and address")
        spec = _spec(entry, where, old_name)
        if not entry.get("devname"):  # That names a network card.
            yield spec


def field(text: str, name: str) -> list[str]:
    """From each entry that has it. An alias has the same form."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return []
    entries = document if isinstance(document, list) else [document]
    return [str(e[name]).strip() for e in entries if isinstance(e, dict) and e.get(name)]


def _number(text: Any, most: int, name: str) -> int | None:
    try:
        number = None if text == "*" else int(text, 16)
    except (TypeError, ValueError):
        raise ValueError(f"its {name} is no hexadecimal number in quotes") from None
    if (number or 0) > most:
        raise ValueError(f"its {name} is too large")
    return number


def _glob(text: str) -> Iterator[str]:
    head, _, function = text.partition(".")
    parts = [part.strip() or "*" for part in head.split(":")] if head else []
    if len(parts) > 3:
        raise ValueError("its address has too many parts")
    parts = [*["*"] * (3 - len(parts)), *parts, function.strip() if function else "*"]
    for part, (name, (width, most)) in zip(parts, _FIELDS.items(), strict=True):
        number = _number(part, most, f"address's {name}")
        yield ".*" if number is None else f"{number:0{width}x}"


def flag(entry: dict[str, Any], name: str) -> bool | None:
    if entry.get(name) is None:
        return None
    try:
        return bool(strutils.bool_from_string(entry[name], strict=True))
    except ValueError:
        raise ValueError(f"its {name} is neither yes nor no") from None


def resource_class(entry: dict[str, Any]) -> str | None:
    """As Nova's PCI tracker names it."""
    name = str(entry.get("resource_class") or "").upper()
    if not name or name in os_resource_classes.STANDARDS or os_resource_classes.is_custom(name):
        return name or None
    return str(os_resource_classes.normalize_name(name))


def traits(entry: dict[str, Any]) -> set[str]:
    """A standard trait counts as one only in capitals."""
    if not entry.get("traits"):
        return set()
    import os_traits  # It loads a module for each family of traits, and few lines name any.

    standard, others = os_traits.check_traits(str(entry["traits"]).split(","))
    custom = (name.upper() for name in others)
    return {
        *standard,
        *(n if os_traits.is_custom(n) else os_traits.normalize_name(n) for n in custom),
    }


def _spec(entry: dict[str, Any], where: str, old_name: bool) -> DeviceSpec:
    address, vendor = entry.get("address") or "*", entry.get("vendor_id", "*")
    if isinstance(address, dict) and all(isinstance(part, str) for part in address.values()):
        domain, bus, slot, function = (address.get(name, ".*") for name in _FIELDS)
    elif isinstance(address, str):
        domain, bus, slot, function = _glob(address)
    else:
        raise ValueError("its address is neither text nor an object of texts")
    live = flag(entry, "live_migratable")
    named = traits(entry) | ({LIVE_MIGRATABLE} if live else set())
    return DeviceSpec(
        vendor_id=_number(
            vendor.strip() if isinstance(vendor, str) else vendor, 0xFFFF, "vendor_id"
        ),
        product_id=_number(entry.get("product_id", "*"), 0xFFFF, "product_id"),
        address=(domain, bus, slot, function),
        single=bool(re.fullmatch("[0-9a-fA-F]*", domain + bus + slot + function)),
        managed=flag(entry, "managed") is not False,
        resource_class=resource_class(entry),
        traits=tuple(sorted(named)),
        old_name=old_name,
        where=where,
        live_migratable=live,
        one_time_use=bool(flag(entry, "one_time_use")) if "one_time_use" in entry else None,
        remote_managed=strutils.bool_from_string(entry.get("remote_managed")),
    )


def mended(text: str) -> str | None:
    """With the usual slips put right, if it then parses and is only about devices."""
    own = re.sub(r"(?<=[]}])\s*[#;].*|,\s*(?=[]}])|,\s*$", "", text.replace("'", '"'))
    try:
        list(parse(own, "", False))
    except ValueError:
        return None
    return json.dumps(json.loads(own))
