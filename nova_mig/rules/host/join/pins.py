"""The UUIDs of the mdevs that we create, by which we also know them again."""

import itertools
import uuid
import zlib
from collections.abc import Container, Iterable

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Slice, Vgpu

_STEM = 28  # Characters. The last eight tell the pins of one VF and type apart.


def _stem(host: str, vf: PciAddress, kind: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"nova-mig:pin:{host}/{vf}/{kind}"))[:_STEM]


def derive(host: str, vf: PciAddress, kind: str, taken: Container[str], first: int = 0) -> str:
    candidates = (f"{_stem(host, vf, kind)}{number:08x}" for number in itertools.count(first))
    return next(candidate for candidate in candidates if candidate not in taken)


def is_pin(host: str, mdev: Vgpu) -> bool:
    return mdev.vf is not None and mdev.uuid.startswith(_stem(host, mdev.vf, mdev.type))


def fingerprint(slices: Iterable[Slice]) -> int:
    """As a pin's last digits, it records that the pin was made while these slices existed."""
    facts = [(piece.id, piece.profile_id, piece.start) for piece in slices]
    return zlib.crc32(repr(facts).encode()) >> 1


def bears(mdev: Vgpu, mark: int) -> bool:
    return mdev.uuid.endswith(f"{mark:08x}")
