"""Which of libvirt's daemons a host has: libvirtd, or one for each driver."""

import psutil

_NAMES = ("virtnodedevd", "libvirtd", "virtqemud")  # The first may only start on demand.


def running() -> dict[str, int]:
    """Their process IDs by name. The one that runs mdevctl comes first."""
    found = {p.info["name"]: p.pid for p in psutil.process_iter(["name", "uids"]) if _is_roots(p)}
    return {name: found[name] for name in _NAMES if name in found}


def are_modular() -> bool:
    """Then libvirtd's unit conflicts with theirs, so nobody may be told to restart it."""
    return not running().keys().isdisjoint(("virtnodedevd", "virtqemud"))


def to_check() -> str:
    """Their names, for someone whose libvirt does not answer."""
    if are_modular():
        return "virtqemud and virtnodedevd"
    return "libvirtd" if running() else "libvirtd, or virtqemud if the host has that"


def _is_roots(process: psutil.Process) -> bool:
    return bool(process.info["uids"]) and process.info["uids"].real == 0
