"""Where each option of the mapping is written, and what it was meant to say."""

import re
from collections.abc import Iterator, Mapping, Sequence

from nova_mig.model.address import PciAddress
from nova_mig.model.nova import Source
from nova_mig.systems.nova.nova_files import File

MAPPING_KEYS = ("enabled_mdev_types", "enabled_vgpu_types")
_KEYS = (*MAPPING_KEYS, "device_addresses", "mdev_class", "max_instances")
_ASSIGNMENT = re.compile(r"^(?![0-9a-fA-F]+:[0-9a-fA-F]{2}:)([\w-]+)\s*[=:]", re.MULTILINE)
_COMMENT = re.compile(r"[#;].*")


def first_lines(items: Sequence[str]) -> tuple[str, ...]:
    """An indented line becomes part of the value above it, and it may be a password."""
    kept: list[str] = []
    for item in items:
        first, swallowed, _ = item.partition("\n")
        if _ASSIGNMENT.match(first):
            return (*kept, "...")
        kept.append(first + "\n..." if swallowed else first)
        if _ASSIGNMENT.search(item):
            break
    return tuple(kept)


def _meant(key: str, value: str) -> str | None:
    own = _COMMENT.sub("", _ASSIGNMENT.split(value)[0])
    words, name = re.findall(r"[^\s,\[\]\"'\\]+", own), key.lower()
    if "address" in name:
        found = [PciAddress.parse(word) or PciAddress.parse(f"0000:{word}") for word in words]
        return ",".join(dict.fromkeys(filter(None, found))) if all(found) else None
    if "type" in name:
        kinds = all(re.fullmatch(r"(nvidia|i915|mtty)-[\w-]+", word, re.I) for word in words)
        return ",".join(dict.fromkeys(words)).replace("NVIDIA", "nvidia") if kinds else None
    if "class" in name and len(words) == 1:
        spelt = re.sub("[^A-Z0-9]", "_", words[0].upper())[:200]
        return spelt if spelt == "VGPU" else f"CUSTOM_{spelt.removeprefix('CUSTOM_')}"
    counts = "max" in name and len(words) == 1 and re.fullmatch("[1-9][0-9]{0,8}", words[0])
    return words[0] if counts else None


def _concerns_mapping(section: str, key: str) -> bool:
    section = section.strip().lower()
    words = set(re.split("[-_]", key.lower()))
    named = any(words == set(name.split("_")) for name in (*MAPPING_KEYS, "device_addresses"))
    return section == "devices" or section.startswith(("mdev", "vgpu")) or named


def find(loaded: Sequence[File], environment: Mapping[str, str]) -> Iterator[Source]:
    """In load order."""
    for file in loaded:
        for item in file.assignments:
            if _concerns_mapping(item.section, item.key):
                meant = _meant(item.key, item.value)
                yield Source(item.section, item.key, file.path, item.line, meant)
            for match in _ASSIGNMENT.finditer(item.value):
                if match.start() and match[1] in _KEYS:
                    line = item.line + item.value.count("\n", 0, match.start())
                    meant = _meant(match[1], item.value[match.end() :])
                    yield Source(item.section, match[1], file.path, line, meant, swallowed=True)
    for name, value in environment.items():
        section, _, key = name.lower().removeprefix("os_").partition("__")
        if name.startswith("OS_") and key in _KEYS:
            yield Source(
                section, key, f"{name} in nova-compute's environment", 0, _meant(key, value)
            )
