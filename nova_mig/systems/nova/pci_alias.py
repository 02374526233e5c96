"""The JSON of [pci] alias, and what Nova refuses in it."""

import json
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import msgspec

from nova_mig.model.pci import Alias, AliasFault
from nova_mig.systems.nova import device_spec

_Id = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-fA-F]{4}$")]
_EXAMPLE = '{"name": "a100", "device_type": "type-VF", "resource_class": "CUSTOM_PCI_A100"}'


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=256)]
    capability_type: Literal["pci"] = "pci"
    vendor_id: _Id = ""
    product_id: _Id = ""
    device_type: Literal["type-PCI", "type-PF", "type-VF"] | msgspec.UnsetType = msgspec.UNSET
    numa_policy: Literal["required", "legacy", "preferred", "socket"] = "legacy"
    resource_class: str | msgspec.UnsetType = msgspec.UNSET
    traits: str = ""
    live_migratable: str | msgspec.UnsetType = msgspec.UNSET


def parse(
    lines: Iterable[tuple[str, str]], *, in_placement: bool
) -> tuple[list[Alias], list[AliasFault]]:
    """Takes each value with its place."""
    aliases, faults = [], []
    firsts: dict[str, _Entry] = {}
    for text, where in lines:
        try:
            plain = json.loads(text)
            entry = msgspec.convert(plain, _Entry)
            live = device_spec.flag(plain, "live_migratable")
        except (RecursionError, ValueError, msgspec.ValidationError) as error:
            is_json = not isinstance(error, json.JSONDecodeError | RecursionError)
            cause = f"is not valid ({str(error)[:200]})" if is_json else "is not JSON"
            faults.append(AliasFault(where, cause, f"Write it like {_EXAMPLE}"))
            continue
        first = firsts.setdefault(entry.name.strip(), entry)
        faults += [AliasFault(where, *found) for found in _faults(entry, first, in_placement)]
        has_ids = entry.vendor_id and entry.product_id
        by_ids = f"CUSTOM_PCI_{entry.vendor_id}_{entry.product_id}".upper() if has_ids else None
        aliases.append(
            Alias(
                name=entry.name.strip(),
                resource_class=device_spec.resource_class(plain) or by_ids,
                traits=tuple(sorted(device_spec.traits(plain))),
                numa_policy=plain.get("numa_policy"),
                live_migratable=live,
                device_type=plain.get("device_type"),
                ids=(_number(entry.vendor_id), _number(entry.product_id)),
                where=where,
            )
        )
    return aliases, faults


def _number(text: str) -> int | None:
    return int(text, 16) if text else None


def _faults(entry: _Entry, first: _Entry, in_placement: bool) -> Iterator[tuple[str, str]]:
    """Takes the first entry of the same name, which may be this one."""
    if not (entry.vendor_id and entry.product_id):
        if not in_placement:
            yield (
                "lacks vendor_id or product_id",
                "Add both. An alias that has only a resource_class needs pci_in_placement = true "
                "in [filter_scheduler], in this file too.",
            )
        elif entry.resource_class is msgspec.UNSET:
            yield "has neither a resource_class, nor a vendor_id and a product_id", "Add either."
    if first is not entry and not in_placement:
        same = (first.numa_policy, first.device_type) == (entry.numa_policy, entry.device_type)
        if not same or entry.device_type is msgspec.UNSET:
            yield (
                "repeats a name without the same device_type and numa_policy",
                "Give each line of that name the same of both.",
            )
