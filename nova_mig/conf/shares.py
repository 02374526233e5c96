"""The file in which the admin gives projects their shares of each class."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from nova_mig.errors import BadInput
from nova_mig.model.cloud import Share
from nova_mig.systems.formats import files, ini

_CLASS = re.compile(r"VGPU|CUSTOM_[A-Z0-9_]{1,240}")
_VALUE = re.compile(r"(?:(-1|[0-9]{1,9})|([0-9]{1,3}(?:\.[0-9]{1,6})?)\s*%)(?:\s+[#;].*)?")
_PROJECT = re.compile(r"project[\s:]+(.+)", re.IGNORECASE)


@dataclass(frozen=True)
class Shares:
    shares: dict[str, Share]  # By where each is written. Their projects are still names.
    defaults: dict[str, int]


def load(path: str) -> Shares:
    found = Shares({}, {})
    for item in ini.scan(path, files.read_text(path, ini.MAX_MIB)):
        where, section = f"{path}:{item.line}", item.section.strip()
        name, value = item.key.upper(), _VALUE.fullmatch(item.value.strip())
        project = _PROJECT.fullmatch(section)
        if not project and section.lower() != "registered":
            raise BadInput(
                f"{where}: unknown section [{section}]. Use [project NAME] or [registered]."
            )
        if not _CLASS.fullmatch(name):
            raise BadInput(f"{where}: {item.key} is no class. Write it like CUSTOM_MIG_1G_5GB.")
        if not project and value and value[1]:
            found.defaults[name] = int(value[1])
        elif project and value and value[1] != "-1" and float(value[2] or 0) <= 100:
            found.shares[where] = Share(
                project[1].strip(), name, float(value[1] or value[2]), bool(value[2])
            )
        else:
            form = "a count, or a percentage up to 100%" if project else "a count, or -1"
            raise BadInput(f"{where}: {item.value[:40]!r} is not {form}. Correct the value.")
    if not (found.shares or found.defaults):
        raise BadInput(f"{path}: it gives no share. Add a [project NAME] section with a class.")
    return found


def project_id(projects: Mapping[str, tuple[str, ...]], text: str, where: str) -> str:
    matching = [key for key, names in projects.items() if text in (key, *names)]
    if len(matching) > 1:
        raise BadInput(f"{where}: several domains have a project {text}. Write NAME@DOMAIN.")
    if not matching:
        raise BadInput(f"{where}: Keystone has no project {text}. Correct the name.")
    return matching[0]


def resolve(found: Shares, projects: Mapping[str, tuple[str, ...]]) -> list[Share]:
    resolved: dict[tuple[str, str], Share] = {}
    for where, share in found.shares.items():
        key = (project_id(projects, share.project, where), share.resource_class)
        if key in resolved:
            raise BadInput(f"{where}: {share.project} has a second share of {key[1]}. Keep one.")
        resolved[key] = Share(*key, share.amount, share.percent)
    return list(resolved.values())
