"""A wish and its answer as inventories, which one write replaces whole. A stored format."""

import enum
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from nova_mig.model.channel import HEARTBEAT, Answer, CardProvider, Wish
from nova_mig.model.labels import OUR_PREFIX

VERSION = 1
MOST_IDS = 1 << 24
LONGEST_SECONDS = 7 * 86400
_CARD, _WISH = f"{OUR_PREFIX}CARD", f"{OUR_PREFIX}WISH"
_AT, _WAS, _ANSWERS = f"{_WISH}_AT_", f"{_WISH}_WAS_", 64

A = TypeVar("A", bound=enum.Enum)


def fingerprint(text: str) -> int:
    """An inventory holds a number from 1 to 2**31 - 1."""
    return zlib.crc32(text.encode()) % (2**31 - 1) + 1


def card_of(provider: CardProvider) -> int:
    return provider.numbers.get(_CARD, 0)


def wish_of(provider: CardProvider, now: float) -> Wish | Answer | None:
    """An answer says why what is there counts for nothing."""
    own = {name: number for name, number in provider.numbers.items() if name.startswith(_WISH)}
    if not own:
        return None
    if own.get(_WISH, 0) > VERSION:
        return Answer.NEWER
    starts = {name.removeprefix(_AT): n for name, n in own.items() if name.startswith(_AT)}
    key, card, until = (own.get(f"{_WISH}_{name}", 0) for name in ("ID", "CARD", "UNTIL"))
    whole = _WISH in own and card and until and 0 < key < MOST_IDS and starts
    if not (whole and all(map(str.isdecimal, starts))) or until * 60 > now + 2 * LONGEST_SECONDS:
        return Answer.MALFORMED
    if until * 60 <= now:
        return Answer.EXPIRED
    purpose, moving, words = (
        own.get(f"{_WISH}_{name}", 0) for name in ("PURPOSE", "MOVING", "WORDS")
    )
    return Wish(key, card, until * 60, slices(own, _AT), purpose, moving, slices(own, _WAS), words)


def slices(numbers: Mapping[str, int], prefix: str) -> tuple[tuple[int, int], ...]:
    found = ((name.removeprefix(prefix), number) for name, number in numbers.items())
    return tuple(sorted((int(start), number - 1) for start, number in found if start.isdecimal()))


def with_wish(numbers: Mapping[str, int], wish: Wish | None) -> dict[str, int]:
    found = {name: number for name, number in numbers.items() if not name.startswith(_WISH)}
    if wish:
        fields = {"ID": wish.id, "CARD": wish.card, "PURPOSE": wish.purpose}
        fields.update(MOVING=wish.moving, WORDS=wish.words)
        fields.update(UNTIL=math.ceil(wish.until / 60))
        found[_WISH] = VERSION
        found.update((f"{_WISH}_{name}", number) for name, number in fields.items() if number)
        for prefix, pairs in ((_AT, wish.slices), (_WAS, wish.former)):
            found.update((f"{prefix}{start}", key + 1) for start, key in pairs)
    return found


@dataclass(frozen=True)
class Answers(Generic[A]):
    """The inventory that has a wish's ID and the answer to it in one number."""

    name: str
    kind: type[A]

    def to(self, provider: CardProvider, wish_id: int) -> A | None:
        key, index = divmod(provider.numbers.get(self.name, 0), _ANSWERS)
        return list(self.kind)[index] if key == wish_id and index < len(self.kind) else None

    def given(self, numbers: Mapping[str, int], wish_id: int, answer: A) -> dict[str, int]:
        return {**numbers, self.name: wish_id * _ANSWERS + list(self.kind).index(answer)}


ANSWER = Answers(f"{OUR_PREFIX}ANSWER", Answer)


def with_heartbeat(numbers: Mapping[str, int], card: int, heard_at: float) -> dict[str, int]:
    return {**numbers, _CARD: card, HEARTBEAT: int(heard_at // 60)}
