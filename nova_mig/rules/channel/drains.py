"""A wish for a drain, its answer, and the agent's word of a drain. A stored format."""

import math
from collections.abc import Mapping

from nova_mig.model.channel import VACATED, CardProvider, DrainAnswer, Drained, DrainWish
from nova_mig.model.labels import OUR_PREFIX
from nova_mig.rules.channel import texts
from nova_mig.rules.channel.numbers import LONGEST_SECONDS, MOST_IDS, Answers

VERSION = 1
_WISH, _SINCE = f"{OUR_PREFIX}VACATE", f"{OUR_PREFIX}DRAINED"
ANSWER = Answers(f"{OUR_PREFIX}DRAIN_ANSWER", DrainAnswer)


def signed(command: str, reason: str) -> str:
    return f"{command}: {reason}" if reason else command


def is_signed(reason: str, command: str) -> bool:
    return reason.partition(":")[0] == command


def is_by_vacate(reason: str) -> bool:
    return reason.startswith(VACATED)


def _without(numbers: Mapping[str, int], prefix: str) -> dict[str, int]:
    return {name: number for name, number in numbers.items() if not name.startswith(prefix)}


def is_newer(provider: CardProvider) -> bool:
    return provider.numbers.get(_WISH, 0) > VERSION


def wish_of(provider: CardProvider, now: float) -> DrainWish | None:
    """None also for one that has expired, is malformed, or is from a newer nova-mig."""
    own = provider.numbers
    key, until, ends = (own.get(f"{_WISH}_{name}", 0) for name in ("ID", "UNTIL", "ENDS"))
    if own.get(_WISH) == VERSION and 0 < key < MOST_IDS and 0 < until * 60 - now < LONGEST_SECONDS:
        return DrainWish(key, until * 60, bool(ends), texts.decode(f"{_WISH}_WHY_", own))
    return None


def with_wish(numbers: Mapping[str, int], wish: DrainWish | None) -> dict[str, int]:
    found = _without(numbers, _WISH)
    if wish:
        fields = {"ID": wish.id, "UNTIL": math.ceil(wish.until / 60), "ENDS": int(wish.ends)}
        found[_WISH] = VERSION
        found.update((f"{_WISH}_{name}", number) for name, number in fields.items() if number)
        found.update(texts.encode(f"{_WISH}_WHY_", wish.reason))
    return found


def drained(provider: CardProvider) -> Drained | None:
    """An earlier release's agent has only the mark."""
    since = provider.numbers.get(_SINCE)
    return Drained(since * 60, texts.decode(f"{_SINCE}_WHY_", provider.numbers)) if since else None


def with_drain(numbers: Mapping[str, int], reason: str | None, now: float) -> dict[str, int]:
    """Takes None for a card that is not drained."""
    found = _without(numbers, _SINCE)
    if reason is not None:
        found[_SINCE] = numbers.get(_SINCE) or int(now // 60)
        found.update(texts.encode(f"{_SINCE}_WHY_", reason))
    return found
