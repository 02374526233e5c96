"""A generated mapping, as the text of each file that it goes into."""

import json
import shlex
import textwrap
from collections.abc import Mapping, Sequence

from nova_mig.model.labels import VERIFIED
from nova_mig.model.nova import UNITS_CLASS
from nova_mig.output import document
from nova_mig.output.document import Document
from nova_mig.output.escape import printable
from nova_mig.rules.host.config.generate import Generated
from nova_mig.rules.host.config.pci_lines import CardLines
from nova_mig.rules.slices import notation

_CREATE = ("openstack", "flavor", "create", "--vcpus", "4", "--ram", "16384", "--disk", "40")


def _listing(key: str, vfs: list[str]) -> list[str]:
    return textwrap.wrap(", ".join(vfs), 79, initial_indent=f"{key} = ", subsequent_indent="    ")


def _text(blocks: list[list[str]]) -> str:
    return "\n\n".join("\n".join(map(printable, lines)) for lines in blocks)


def nova_conf(result: Generated) -> str:
    blocks = (
        [["[devices]", f"enabled_mdev_types = {', '.join(result.groups)}"]] if result.groups else []
    )
    for kind, group in result.groups.items():
        lines = [f"# {group.meaning}", f"[mdev_{kind}]", *_listing("device_addresses", group.vfs)]
        lines.append(f"mdev_class = {group.resource_class}")
        blocks.append(lines + ([f"max_instances = {group.cap}"] if group.cap else []))
    cards = result.passthrough
    return _text([*blocks, *(_pci(cards, cards) if cards else ())])


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 79, initial_indent="# ", subsequent_indent="# ")


def _entry(key: str, **fields: str | bool | None) -> str:
    """Nova wants each value as text."""
    words = {True: "yes", False: "no"}
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    return f"{key} = " + json.dumps(
        {name: words[value] if isinstance(value, bool) else value for name, value in given.items()}
    )


def _device_specs(lines: CardLines) -> list[str]:
    comments = [f"{lines.card}: {lines.meaning}", *lines.comments]
    return [line for text in comments for line in _comment(text)] + [
        _entry(
            "device_spec",
            address=vf,
            managed=False,
            resource_class=lines.resource_class,
            traits=",".join(lines.traits),
            live_migratable=lines.live_migratable,
        )
        for vf in lines.vf_types
    ]


def _aliases(cards: Sequence[CardLines]) -> list[str]:
    aliases = {lines.alias.name: lines.alias for lines in cards}.values()
    comment = "nova-api needs each alias too, and each file has it once."
    if any(alias.live_migratable for alias in aliases):
        comment += (
            " With live_migratable it fits only hosts whose device_spec has that too, and live "
            "migration needs post-copy off."
        )
    return _comment(comment) + [
        _entry(
            "alias",
            name=alias.name,
            device_type="type-VF",
            resource_class=alias.resource_class,
            traits=",".join(alias.traits),
            numa_policy=alias.numa_policy,
            live_migratable=alias.live_migratable,
        )
        for alias in aliases
    ]


def _pci(cards: Sequence[CardLines], with_aliases: Sequence[CardLines]) -> list[list[str]]:
    lines = ["[pci]", "# Nova refuses to turn this off again.", "report_in_placement = true"]
    lines += [line for card in cards for line in _device_specs(card)]
    lines += _aliases(with_aliases) if with_aliases else []
    comment = (
        "nova-api, nova-scheduler and nova-conductor need this too, and nova-scheduler needs "
        "PciPassthroughFilter in enabled_filters."
    )
    return [lines, [*_comment(comment), "[filter_scheduler]", "pci_in_placement = true"]]


def card_lines(cards: Sequence[CardLines]) -> str:
    """To add to a file that has other cards, and may have the aliases."""
    return _text(_pci(cards, [lines for lines in cards if not lines.has_alias]))


def nova_mig_conf(result: Generated) -> str:
    return _text(
        [
            [f"# {group.meaning}", f"[type_{kind}]", *_listing("vfs", group.vfs)]
            for kind, group in result.vf_types.items()
        ]
    )


def _create(name: str, properties: Sequence[str]) -> str:
    words = (word for each in properties for word in ("--property", each))
    return printable(shlex.join([*_CREATE, *words, name]))


def _with_units(units: Mapping[str, int], name: str) -> list[str]:
    return [f"resources:{UNITS_CLASS}={units[name]}"] if name in units else []


def alias_flavors(cards: Sequence[CardLines], units: Mapping[str, int] | None = None) -> list[str]:
    classes = {lines.alias.name: lines.resource_class for lines in cards}
    return [
        _create(name, [f"pci_passthrough:alias={name}:1", *_with_units(units or {}, of)])
        for name, of in classes.items()
    ]


def flavors(result: Generated, verified: bool, with_units: bool) -> list[str]:
    commands, units = [], result.units if with_units else {}
    for name in dict.fromkeys(group.resource_class for group in result.groups.values()):
        # A trait of a child provider counts only in the request group of its resource.
        grouped = [f"resources1:{name}=1", f"trait1:{VERIFIED}=required"]
        own = grouped if verified else [f"resources:{name}=1"]
        commands.append(_create(notation.as_flavor(name), [*own, *_with_units(units, name)]))
    return commands + alias_flavors(result.passthrough, units)


def provider_yaml(result: Generated) -> str:
    return f"""meta:
  schema_version: "1.0"
providers:
  - identification:
      uuid: $COMPUTE_NODE
    inventories:
      additional:
        - {UNITS_CLASS}:
            total: {result.all_units}
"""


def as_json(result: Generated, verified: bool, with_units: bool) -> Document:
    return {
        "version": document.VERSION,
        "types": [
            {"type": kind, "class": group.resource_class, "vfs": group.vfs}
            for kind, group in (*result.groups.items(), *result.vf_types.items())
        ],
        "nova_conf": nova_conf(result) + "\n",
        "nova_mig_conf": nova_mig_conf(result) + ("\n" if result.vf_types else ""),
        "flavors": flavors(result, verified, with_units),
        "provider_yaml": provider_yaml(result) if result.all_units else "",
        "notes": result.notes,
    }
