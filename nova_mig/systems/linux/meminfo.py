"""How much RAM the host has, and how much it uses for itself."""

from pathlib import Path

import psutil

_QEMU = ("qemu-system", "qemu-kvm", "kvm")


def read(running_guests: int | None) -> tuple[int, int | None]:
    """Both in MiB. The second is None unless each running guest's process is to be seen."""
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    kib = {words[0].rstrip(":"): int(words[1]) for words in lines}
    total, resident = kib["MemTotal"], []
    for process in psutil.process_iter(["name", "memory_info"]):
        name, memory = process.info["name"] or "", process.info["memory_info"]
        if name.startswith(_QEMU) and memory and memory.rss:  # KVM's kernel threads have none.
            resident.append(memory.rss >> 10)
    if running_guests is None or len(resident) < running_guests:
        return total >> 10, None
    # Huge pages are set aside for guests, and are in no process's resident size.
    own = total - kib["MemAvailable"] - kib.get("Hugetlb", 0) - sum(resident)
    return total >> 10, max(0, own) >> 10
