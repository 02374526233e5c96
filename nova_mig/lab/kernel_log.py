"""The lab's /dev/kmsg. It is a plain file, which reads the same."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nova_mig.lab.gpu import Card

_LOG = Path("/dev/kmsg")


def _write(priority: int, text: str) -> None:
    number = len(_LOG.read_text().splitlines())
    with _LOG.open("a") as log:
        print(f"{priority},{number},{number * 1000},-;{text}", file=log)


def boot() -> None:
    _LOG.write_text("")
    _write(4, "NVRM: loading NVIDIA UNIX x86_64 Kernel Module")


def xid(card: Card, number: int) -> None:
    _write(4, f"NVRM: Xid (PCI:{card.address[:-2]}): {number}, pid='<unknown>', name=<unknown>, ")


def set_up(card: Card) -> None:
    """As after a reset, the kernel finds the card's VFs anew, or its driver registers it."""
    for vf in card.vfs:
        _write(6, f"pci {vf}: [10de:{card.product.device_id}] type 00 class 0x030200")
    for parent in card.parents if card.mdevs else ():
        _write(6, f"nvidia {parent}: MDEV: Registered")
