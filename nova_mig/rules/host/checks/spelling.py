"""Lines of nova.conf that oslo.config accepts, but does not read as they were meant."""

import difflib
import re
from collections.abc import Iterator

from nova_mig.model.nova import NovaCompute, Source
from nova_mig.rules.host.checks.config import sources
from nova_mig.rules.nova import pci

Quirk = tuple[str, str, str]  # Where, what and the fix.
_GROUP_KEYS = ("device_addresses", "mdev_class", "max_instances")
_DEVICES_KEYS = ("enabled_mdev_types", "enabled_vgpu_types")


def misread(nova: NovaCompute) -> Iterator[Quirk]:
    yield from filter(None, (_misplaced(nova, source) for source in nova.config.sources))
    for group in nova.config.groups:
        found = sources(nova, group.type, "device_addresses")
        earlier = next((source for source in reversed(found[:-1]) if source.meant), None)
        if earlier and found[-1].meant == "":
            yield (
                found[-1].where,
                f"This empty line wipes out the addresses at {earlier.where}, so {group.type} has "
                "none.",
                f"Remove it, or write: device_addresses = {earlier.meant}",
            )
    old = (nova.release or pci.DEVICE_SPEC) < pci.DEVICE_SPEC
    for spec in nova.config.pci.specs if nova.config.pci and old else ():
        if not spec.old_name:
            message = f"Nova {nova.release} has no option device_spec, so it has no effect."
            yield spec.where, message, "Call it passthrough_whitelist."


def overridden(nova: NovaCompute) -> Iterator[Quirk]:
    """One file over another under the same name is the usual way to change a value."""
    options = [(group.type, key) for group in nova.config.groups for key in _GROUP_KEYS]
    for kind, key in ((None, "enabled_mdev_types"), *dict.fromkeys(options)):
        found = sources(nova, kind, key)
        for loser, winner in ((source, found[-1]) for source in found[:-1]):
            renamed = (loser.section.lower(), loser.key) != (winner.section.lower(), winner.key)
            unusual = loser.file == winner.file or renamed or not winner.line
            if unusual and loser.meant and winner.meant and loser.meant != winner.meant:
                both = dict.fromkeys(f"{loser.meant},{winner.meant}".split(","))
                value = ",".join(both) if key.endswith(("types", "addresses")) else winner.meant
                yield (
                    loser.where,
                    f"{winner.where} replaces this value, and does not add to it.",
                    f"Keep only one of them, such as: {key} = {value}",
                )


def _loosely(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def _meant(source: Source) -> str | None:
    """By its spelling. These sections have so few options that one telling word is enough."""
    key, section = source.key.lower(), _loosely(source.section)
    if close := difflib.get_close_matches(key, _DEVICES_KEYS + _GROUP_KEYS, 1, 0.8):
        return str(close[0])
    words = {"type": _DEVICES_KEYS[0]}
    if section.startswith(("mdev", "vgpu")):
        words = dict(zip(("addr", "class", "instances"), _GROUP_KEYS, strict=True))
    return next((option for word, option in words.items() if word in key), None)


def _misplaced(nova: NovaCompute, source: Source) -> Quirk | None:
    where, section = source.where, source.section.lower()
    if (meant := _meant(source)) is None:
        return None
    line = f"{meant} = {source.meant or '...'}"
    if source.swallowed:
        message = f"{meant} is indented, so Nova takes it for a part of the value above it."
        return where, message, f"Write, with no space before it: {line}"
    if meant in _DEVICES_KEYS:
        right, known = "devices", source.key in _DEVICES_KEYS
    else:
        kinds = {_loosely(group.type): group.type for group in nova.config.groups}
        kind = kinds.get(_loosely(section).removeprefix("mdev").removeprefix("vgpu"))
        if kind is None and _loosely(section).startswith(("mdev", "vgpu")):
            return None  # The group of a type that is switched off.
        right, known = f"mdev_{kind or 'TYPE'}", source.key == meant
        if meant == "device_addresses" and section == f"vgpu_{kind}".lower():
            right = section
    if section != right.lower():
        message = f"Nova does not read {meant} in [{source.section}], so it has no effect."
        return where, message, f"Move it to [{right}]: {line}"
    if not known:
        return where, f"Nova has no option {source.key}, so it has no effect.", f"Write: {line}"
    return None
