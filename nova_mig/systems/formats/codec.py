"""Our values to and from JSON, checked against their annotations."""

from typing import Any, TypeVar

import msgspec

from nova_mig.model.address import PciAddress

T = TypeVar("T")


def _plain(value: object) -> str:
    if isinstance(value, PciAddress):
        return str(value)
    raise TypeError(f"cannot store a {type(value).__name__}")


def _typed(kind: type, value: object) -> PciAddress:
    if kind is not PciAddress or not isinstance(value, str):
        raise TypeError('expected a quoted PCI address like "0000:42:00.4"')
    return PciAddress(value)


def encode(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=_plain)


def to_plain(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=_plain)


def decode(data: bytes | str, kind: type[T]) -> T:
    return msgspec.json.decode(data, type=kind, dec_hook=_typed)


def convert(document: object, kind: type[T]) -> T:
    # Before 0.23, only msgspec's decoder calls the hook for the keys of a dict.
    return decode(encode(msgspec.convert(document, kind, dec_hook=_typed)), kind)
