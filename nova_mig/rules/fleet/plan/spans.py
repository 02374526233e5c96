"""When a server had a host, and with which flavor, from its actions and its migrations."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from nova_mig.model.cloud import Flavor, Life, Migration, ServerAction

_PROMPT_SECONDS = 30  # One that was last launched so soon after its creation has no past.
_RESIZED = ("finished", "confirming", "confirmed")


@dataclass(frozen=True)
class Span:
    flavor: Flavor
    began: float
    ended: float  # Infinite while it lasts.
    doubt: str = ""  # About the flavor: inferred, or lost. Then it is that of the next span.


def has_a_past(life: Life, migrations: Sequence[Migration]) -> bool:
    """Whether its actions are worth their requests."""
    is_relaunched = life.launched is not None and life.launched - life.created > _PROMPT_SECONDS
    return life.has_run and (is_relaunched or bool(migrations) or not life.has_a_host)


class FlavorNumbers:
    """A migration has only a flavor's number. Servers show some, and the order of all the rest."""

    def __init__(
        self,
        by_age: Sequence[Flavor],
        lives: Iterable[Life],
        moves: Mapping[str, Sequence[Migration]],
    ) -> None:
        """Each server's migrations come the newest first."""
        self._by_age, self._known = by_age, dict[int, Flavor]()
        ranks, names = {f.name: rank for rank, f in enumerate(by_age, 1)}, set[str]()
        for life in lives:
            names.add(life.flavor.name)
            for last in [m for m in moves.get(life.uuid, ()) if m.old_flavor][:1]:
                number = last.new_flavor if last.status in _RESIZED else last.old_flavor
                if number and last.status not in ("migrating", "post-migrating", "reverting"):
                    self._known[number] = life.flavor
        same = ((n, ranks.get(f.name, 0)) for n, f in self._known.items())
        self._anchors = sorted(
            [(0, 0), *((number, rank) for number, rank in same if 0 < rank <= number)]
        )
        self._has_gaps = bool(names - ranks.keys()) or any(n != rank for n, rank in self._anchors)

    def find(self, number: int | None) -> tuple[Flavor, bool] | None:
        """With whether that is sure. A flavor that was deleted leaves a gap in the numbers."""
        if number is None:
            return None
        if number in self._known:
            return self._known[number], True
        low, rank = max(anchor for anchor in self._anchors if anchor[0] < number)
        above = min((anchor for anchor in self._anchors if anchor[0] > number), default=None)
        is_sure = above is not None and above[0] - low == above[1] - rank
        rank += number - low
        if rank <= len(self._by_age) and (is_sure or not self._has_gaps):
            return self._by_age[rank - 1], is_sure
        return None


def _resizes(actions: Sequence[ServerAction]) -> Iterator[float]:
    """The times of those that have lasted."""
    moves = [
        a for a in actions if a.name in ("resize", "migrate", "revertResize") and not a.has_failed
    ]
    for action, following in zip(moves, (*moves[1:], None), strict=False):
        if action.name == "resize" and not (following and following.name == "revertResize"):
            yield action.began


def _hosted(life: Life, actions: Sequence[ServerAction]) -> list[tuple[float, float]]:
    found, since = [], life.created
    shelved: float | None = None
    for action in (action for action in actions if not action.has_failed):
        if action.name in ("shelve", "shelveOffload"):
            shelved = action.ended
        elif action.name == "unshelve" and shelved is not None:
            found.append((since, shelved))
            since, shelved = action.began, None
    is_offloaded = shelved is not None and not life.has_a_host
    return [*found, (since, shelved if shelved and is_offloaded else life.ended or math.inf)]


def of(
    life: Life, actions: Sequence[ServerAction], moves: Sequence[Migration], numbers: FlavorNumbers
) -> list[Span]:
    """Takes its migrations, the newest first. Deleting a server deletes them."""
    if not life.has_run:
        return []
    olds = [m.old_flavor for m in moves if m.kind == "resize" and m.status in _RESIZED]
    times = sorted(_resizes(actions), reverse=True)
    flavor, doubt, until, sized = life.flavor, "", math.inf, []
    for index, time in enumerate(times):
        sized.append(Span(flavor, time, until, doubt))
        found = numbers.find(olds[index]) if len(olds) == len(times) else None
        flavor, doubt = (found[0], "" if found[1] else "inferred") if found else (flavor, "lost")
        until = time
    sized.append(Span(flavor, -math.inf, until, doubt))
    cut = (
        Span(span.flavor, max(span.began, began), min(span.ended, ended), span.doubt)
        for span in reversed(sized)
        for began, ended in _hosted(life, actions)
    )
    return [span for span in cut if span.began < span.ended]
