"""A generated mapping, as the text of each file that it goes into."""

import json
import shlex
import textwrap

from nova_mig.model.labels import VERIFIED
from nova_mig.report import document
from nova_mig.report.document import Document
from nova_mig.report.escape import printable
from nova_mig.rules.config.generate import Generated
from nova_mig.rules.layouts import notation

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
    return _text([*blocks, *(_pci(result) if result.passthrough else ())])


def _pci(result: Generated) -> list[list[str]]:
    lines = ["[pci]", "# Nova refuses to turn this off again.", "report_in_placement = true"]
    for name, vfs in result.passthrough.items():
        specs = ({"address": vf, "managed": "no", "resource_class": name} for vf in vfs)
        lines += [f"device_spec = {json.dumps(spec)}" for spec in specs]
    lines.append("# nova-api needs each alias too.")
    for name in result.passthrough:
        alias = {"name": notation.as_flavor(name), "device_type": "type-VF", "resource_class": name}
        lines.append(f"alias = {json.dumps(alias)}")
    note = "# nova-api, nova-scheduler and nova-conductor need this too."
    return [lines, [note, "[filter_scheduler]", "pci_in_placement = true"]]


def nova_mig_conf(result: Generated) -> str:
    return _text(
        [
            [f"# {group.meaning}", f"[type_{kind}]", *_listing("vfs", group.vfs)]
            for kind, group in result.vf_types.items()
        ]
    )


def flavors(result: Generated, verified: bool) -> list[str]:
    specs = {}
    for name in (group.resource_class for group in result.groups.values()):
        # A trait of a child provider counts only in the request group of its resource.
        grouped = [f"resources1:{name}=1", f"trait1:{VERIFIED}=required"]
        specs[name] = grouped if verified else [f"resources:{name}=1"]
    specs.update(
        (n, [f"pci_passthrough:alias={notation.as_flavor(n)}:1"]) for n in result.passthrough
    )
    return [
        printable(
            shlex.join(
                [
                    *_CREATE,
                    *(w for spec in each for w in ("--property", spec)),
                    notation.as_flavor(name),
                ]
            )
        )
        for name, each in specs.items()
    ]


def as_json(result: Generated, verified: bool) -> Document:
    return {
        "version": document.VERSION,
        "types": [
            {"type": kind, "class": group.resource_class, "vfs": group.vfs}
            for kind, group in (*result.groups.items(), *result.vf_types.items())
        ],
        "nova_conf": nova_conf(result) + "\n",
        "nova_mig_conf": nova_mig_conf(result) + ("\n" if result.vf_types else ""),
        "flavors": flavors(result, verified),
        "notes": result.notes,
    }
