"""What each generation of Nova makes of the same [devices] and [mdev_*] groups."""

import re
from dataclasses import dataclass

from nova_mig.model.nova import DEFAULT_CLASS, GpuSettings, Mapping, TypeGroup

GROUPS_FOR_ANY_TYPE = 29  # Also brought max_instances, and deletes providers whose total is 0.
DEFINES_MDEVS = 30
SEVERAL_GROUPS = 33  # A server gets the mdevs of all of its providers, not only of the first.
VIRTUAL_PARENTS = 34
# One release for each way of reading the file.
GENERATIONS = (GROUPS_FOR_ANY_TYPE - 1, GROUPS_FOR_ANY_TYPE, VIRTUAL_PARENTS)

# As lax as Nova's: upper case passes, and so does any character in place of the dot.
_ADDRESS = re.compile(r"[0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}.[0-7]$")
_VALID = {
    "device_addresses": "Make it a list of addresses with commas between them.",
    "mdev_class": "Name a class like CUSTOM_MIG_1G_5GB, or write: mdev_class = VGPU",
    "max_instances": "Remove the line for no limit, or write: max_instances = 1",
}


@dataclass(frozen=True)
class Rejection:
    """The setting at which nova-compute stops."""

    type: str
    key: str
    cause: str
    fix: str


def read(config: GpuSettings, release: int) -> Mapping | Rejection:
    if release < GROUPS_FOR_ANY_TYPE:
        return _read_old(config)
    listed: dict[str, tuple[str, str]] = {}
    default_type, caps = None, {}
    virtual = config.virtual_parents if release >= VIRTUAL_PARENTS else ()
    for group in config.groups:
        if rejection := _rejected(group, *_VALID) or _list(group, listed, virtual):
            return rejection
        if group.max_instances:
            caps[group.type] = group.max_instances
        if not group.addresses:
            default_type = default_type or group.type or None
    return Mapping(listed, default_type, caps)


def _read_old(config: GpuSettings) -> Mapping | Rejection:
    if len(config.groups) == 1:  # Its group is not even registered, so nothing in it is wrong.
        return Mapping({}, config.groups[0].type or None, {})
    listed: dict[str, tuple[str, str]] = {}
    for group in config.groups:
        if rejection := _rejected(group, "device_addresses"):
            return rejection
        if not group.addresses:
            return Mapping({}, config.groups[0].type or None, {})
        if rejection := _rejected(group, "mdev_class") or _list(group, listed, ()):
            return rejection
    return Mapping(listed, None, {})


def _rejected(group: TypeGroup, *keys: str) -> Rejection | None:
    for key in keys:
        if key in group.rejected:
            return Rejection(group.type, key, f"{key} is not valid", _VALID[key])
    return None


def _list(
    group: TypeGroup, listed: dict[str, tuple[str, str]], virtual: tuple[str, ...]
) -> Rejection | None:
    for address in group.addresses:
        if address in listed:
            cause = f"{address} is already listed for {listed[address][0]}"
            return Rejection(group.type, "device_addresses", cause, "List each address once.")
        if not _ADDRESS.match(address) and address not in virtual:
            fix = (
                "Write addresses like 0000:42:00.4, with commas between them and no brackets, "
                "quotes or comment."
            )
            return Rejection(group.type, "device_addresses", f"{address!r} is no address", fix)
        listed[address] = (group.type, group.resource_class or DEFAULT_CLASS)
    return None


def readings(config: GpuSettings, release: int | None) -> list[Mapping | Rejection]:
    """The one reading of a known release, or else each distinct one."""
    distinct: list[Mapping | Rejection] = []
    for generation in (release,) if release else GENERATIONS:
        if (reading := read(config, generation)) not in distinct:
            distinct.append(reading)
    if all(isinstance(reading, Rejection) for reading in distinct):
        return distinct[-1:]
    return distinct
