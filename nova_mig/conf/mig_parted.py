"""Layouts in the format of NVIDIA's mig-parted."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
import yaml

from nova_mig.errors import BadInput
from nova_mig.model.gpu import Gpu
from nova_mig.model.layout import Declared
from nova_mig.rules.slices import notation
from nova_mig.systems.formats import yaml_file

_VENDOR = 0x10DE
_Count = Annotated[int, msgspec.Meta(ge=0, le=999)]


class _Entry(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    devices: str | Annotated[list[_Count], msgspec.Meta(min_length=1, max_length=64)]
    mig_enabled: bool
    device_filter: str | int | Annotated[list[str | int], msgspec.Meta(max_length=256)] | None = (
        None
    )
    mig_devices: Annotated[dict[str, _Count], msgspec.Meta(max_length=64)] | None = None


class _File(msgspec.Struct, rename="kebab"):
    version: str
    mig_configs: dict[str, Any]


def load(path: str, config: str | None) -> list[Declared]:
    try:
        document = msgspec.convert(_unwrapped(yaml_file.load(path), path), _File)
        if document.version.strip().lower() != "v1":
            raise ValueError(f"its version is {document.version[:20]}, and only v1 is known")
        known = list(document.mig_configs)
        config = config or (known[0] if len(known) == 1 else None)
        if config not in known:
            raise BadInput(f"{path}: set mig_parted_config to one of {', '.join(known)[:400]}.")
        kind: Any = Annotated[list[_Entry], msgspec.Meta(max_length=256)]
        entries = msgspec.convert(document.mig_configs[config], kind, strict=False)
        # mig-parted applies them in order, so the last that matches a card wins.
        return [_declared(f"{config} in {path}", entry) for entry in reversed(entries)]
    except (msgspec.ValidationError, ValueError) as error:
        raise BadInput(f"{path}: {error}. Correct the mig-parted file.") from None


def _unwrapped(document: Any, path: str) -> Any:
    """NVIDIA's GPU operator keeps the file as a text in a ConfigMap."""
    if not (isinstance(document, dict) and document.get("kind") == "ConfigMap"):
        return document
    texts = msgspec.convert(document.get("data") or {}, dict[str, str])
    names = [name for name, text in texts.items() if "mig-configs" in text]
    if len(names) != 1:
        raise ValueError(f"this ConfigMap holds {len(names)} files with mig-configs, and not one")
    return yaml_file.parse(texts[names[0]], f"{path}, in {names[0][:60]}")


def _device(item: str | int) -> tuple[int, int | None]:
    """The device's ID, and its subsystem with that one's vendor. -1 matches no NVIDIA card."""
    if isinstance(item, int):  # YAML itself reads an unquoted 0x20B510DE as a number.
        item = hex(item)
    if not (
        match := re.fullmatch(
            r"\s*((?:0x)?[0-9a-f]{1,8})(?::((?:0x)?[0-9a-f]{1,8}))?\s*", item, re.I
        )
    ):
        raise ValueError(f"the device-filter {item[:40]!r} is not like 0x20B510DE:0x153310DE")
    number = int(match[1], 16)
    return number >> 16 if number & 0xFFFF == _VENDOR else -1, int(match[2], 16) if match[
        2
    ] else None


def _declared(source: str, entry: _Entry) -> Declared:
    if isinstance(entry.devices, str) and entry.devices.strip().lower() != "all":
        raise ValueError(f"devices is {entry.devices[:20]!r}, not all or a list of indexes")
    wanted = notation.slices(f"{name}:{n}" for name, n in (entry.mig_devices or {}).items())
    listed = entry.device_filter if isinstance(entry.device_filter, list) else [entry.device_filter]
    return Declared(
        source,
        wanted if entry.mig_enabled else None,
        indexes=() if isinstance(entry.devices, str) else tuple(entry.devices),
        devices=tuple(_device(item) for item in listed if item),
    )


def dump(gpus: Iterable[tuple[int, Gpu]]) -> str:
    entries = [
        {
            "devices": [index],
            "mig-enabled": gpu.hardware.mig,
            "mig-devices": dict(Counter(piece.profile for piece in gpu.hardware.slices)),
        }
        for index, gpu in gpus
        if gpu.hardware
    ]
    document = {"version": "v1", "mig-configs": {"current": entries}}
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None)
