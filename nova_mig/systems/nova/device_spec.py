"""The JSON of [pci] device_spec, as Nova parses it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from nova_mig.model.pci import DeviceSpec

_FIELDS = {"domain": (4, 0xFFFF), "bus": (2, 0xFF), "slot": (2, 0x1F), "function": (1, 7)}
_TRUE, _FALSE = ("1", "t", "true", "on", "y", "yes"), ("0", "f", "false", "off", "n", "no")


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
        if not entry.get("devname"):  # That names a network card.
            yield _spec(entry, where, old_name)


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


def _flag(entry: dict[str, Any], name: str, default: bool) -> bool:
    text = str(default if entry.get(name) is None else entry[name]).strip().lower()
    if text not in (*_TRUE, *_FALSE):
        raise ValueError(f"its {name} is neither yes nor no")
    return text in _TRUE


def _custom(name: str) -> str:
    name = name.upper()
    standard = name in ("VGPU", "PGPU", "PCI_DEVICE") or name.startswith(("HW_", "COMPUTE_"))
    if standard or name.startswith("CUSTOM_"):
        return name
    return "CUSTOM_" + re.sub("[^0-9A-Z]+", "_", name)


def _spec(entry: dict[str, Any], where: str, old_name: bool) -> DeviceSpec:
    address, vendor = entry.get("address") or "*", entry.get("vendor_id", "*")
    if isinstance(address, dict) and all(isinstance(part, str) for part in address.values()):
        domain, bus, slot, function = (address.get(name, ".*") for name in _FIELDS)
    elif isinstance(address, str):
        domain, bus, slot, function = _glob(address)
    else:
        raise ValueError("its address is neither text nor an object of texts")
    traits = {_custom(name) for name in str(entry.get("traits") or "").split(",") if name}
    traits.update(["HW_PCI_LIVE_MIGRATABLE"] if _flag(entry, "live_migratable", False) else [])
    return DeviceSpec(
        vendor_id=_number(
            vendor.strip() if isinstance(vendor, str) else vendor, 0xFFFF, "vendor_id"
        ),
        product_id=_number(entry.get("product_id", "*"), 0xFFFF, "product_id"),
        address=(domain, bus, slot, function),
        single=bool(re.fullmatch("[0-9a-fA-F]*", domain + bus + slot + function)),
        managed=_flag(entry, "managed", True),
        resource_class=_custom(str(entry["resource_class"]))
        if entry.get("resource_class")
        else None,
        traits=tuple(sorted(traits)),
        old_name=old_name,
        where=where,
    )


def mended(text: str) -> str | None:
    """With the usual slips put right, if it then parses and is only about devices."""
    own = re.sub(r"(?<=[]}])\s*[#;].*|,\s*(?=[]}])|,\s*$", "", text.replace("'", '"'))
    try:
        list(parse(own, "", False))
    except ValueError:
        return None
    return json.dumps(json.loads(own))
