"""A line of text as inventories, whose names are few. Placement would keep each trait for good."""

import itertools
from collections.abc import Mapping

MOST_BYTES = 120
_EACH = 3


def clipped(text: str) -> str:
    return text.encode()[:MOST_BYTES].decode(errors="ignore")


def encode(prefix: str, text: str) -> dict[str, int]:
    data = clipped(text).encode()
    pieces = (data[start : start + _EACH] for start in range(0, len(data), _EACH))
    return {f"{prefix}{n}": int.from_bytes(piece, "big") for n, piece in enumerate(pieces)}


def decode(prefix: str, numbers: Mapping[str, int]) -> str:
    """Anyone may have written it, so only what is printable comes out."""
    totals = (numbers.get(f"{prefix}{n}", 0) for n in range(MOST_BYTES // _EACH))
    data = b"".join(total.to_bytes(4, "big") for total in itertools.takewhile(bool, totals))
    return "".join(filter(str.isprintable, data.replace(b"\0", b"").decode(errors="replace")))
