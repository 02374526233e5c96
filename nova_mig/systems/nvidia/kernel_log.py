"""The driver's Xid errors in the kernel log."""

import contextlib
import os
import re
from collections.abc import Iterator

from nova_mig.model.health import Xids
from nova_mig.systems.storage import stored

_LOG = "/dev/kmsg"
_LONGEST_RECORD = 8192
# The kernel's own records have a priority below 8, which no program can write. Each pattern holds
# from the start of the text, since the rest can have the name of a process in it.
_RECORD = re.compile(
    rb"^[0-7],[^;\n]*;(?:"
    rb"NVRM: Xid \((?:PCI:)?(?P<card>[0-9a-f]{4,8}:[0-9a-f]{2}):00[^)]*\): (?P<xid>\d{1,4}),"
    rb"|pci (?P<anew>[0-9a-f]{4,8}:[0-9a-f]{2}):[0-9a-f.]+: \[10de:"
    rb"|nvidia (?P<parent>[0-9a-f]{4,8}:[0-9a-f]{2}):[0-9a-f.]+: MDEV: Registered"
    rb"|NVRM: loading NVIDIA)",
    re.MULTILINE,
)


def _records() -> Iterator[bytes]:
    """Nothing, if the log cannot be read."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        descriptor = os.open(_LOG, os.O_RDONLY | os.O_NONBLOCK)
        stack.callback(os.close, descriptor)
        while True:
            with contextlib.suppress(BrokenPipeError):  # That record has just been overwritten.
                if not (record := os.read(descriptor, _LONGEST_RECORD)):
                    return
                yield record


def since_set_up(known: Xids, log: bytes) -> Xids:
    """A reset ends with new VFs or a new mdev parent, or with the module being loaded."""
    found = {card: set(numbers) for card, numbers in known.by_card}
    for match in _RECORD.finditer(log):
        bus = match["card"] or match["anew"] or match["parent"]
        if bus is None:
            found.clear()
        elif match["xid"]:
            found.setdefault(f"{bus.decode()}:00.0", set()).add(int(match["xid"]))
        else:
            found.pop(f"{bus.decode()}:00.0", None)
    return Xids(tuple((card, tuple(sorted(found[card]))) for card in sorted(found)))


def xids() -> Xids:
    """With those that an earlier look has seen, and that the log has lost since."""
    known = stored.XIDS.recall()
    if (found := since_set_up(known, b"".join(_records()))) != known:
        stored.XIDS.remember(found)
    return found
