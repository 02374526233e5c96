"""A guest with a vGPU has all its RAM pinned, so the host can neither swap nor share it."""

import math
from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.rules.host.join.planned_host import PlannedHost

_MARGIN = 1.5
_GIB = 1024


def check(case: PlannedHost) -> Iterator[Finding]:
    memory = case.view.host.memory
    vfs = (vf for vf in case.view.vfs.values() if not vf.excluded)
    if memory is None or not any(vf.type or vf.is_offered for vf in vfs):
        return
    offered = int((memory.total_mib - memory.reserved_mib) * (memory.ratio or 1))
    room = memory.total_mib - (memory.own_mib or 0)
    if memory.ratio and memory.ratio > 1 and offered > room:
        yield Finding(
            "ram-overcommitted",
            Severity.WARNING,
            "ram_allocation_ratio",
            f"With a ram_allocation_ratio of {memory.ratio:g}, Nova offers {offered} MiB on a host "
            f"that has {room} MiB for guests. Guests with a vGPU have all their RAM pinned, so "
            "the host can hang as it runs out of memory.",
            "Set ram_allocation_ratio = 1.0 in [DEFAULT], and restart nova-compute.",
        )
    if memory.own_mib is not None and memory.reserved_mib < memory.own_mib * _MARGIN:
        proposed = math.ceil(memory.own_mib * _MARGIN / _GIB) * _GIB
        yield Finding(
            "ram-underreserved",
            Severity.WARNING,
            "reserved_host_memory_mb",
            f"Nova keeps {memory.reserved_mib} MiB for the host, which uses {memory.own_mib} MiB "
            "itself and should have half as much again. Guests with a vGPU have all their RAM "
            "pinned, so a full host can hang as it runs out of memory.",
            f"Set reserved_host_memory_mb = {proposed} in [DEFAULT], and restart nova-compute.",
        )
