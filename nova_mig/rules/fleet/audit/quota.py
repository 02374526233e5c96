"""From shares of capacity to unified limits."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from nova_mig.model.cloud import Cloud, Limits, Share
from nova_mig.rules.fleet.audit import cards

UNLIMITED = -1


@dataclass(frozen=True)
class Supply:
    sure: Counter[str]  # A quota grows by this.
    possible: Counter[str]  # And shrinks no further than this, which counts fenced providers too.
    used: Counter[str]
    overstated: set[str] = field(default_factory=set)

    def is_doubtful(self, name: str) -> bool:
        return name in self.overstated or not self.sure[name]


@dataclass(frozen=True)
class Write:
    project: str | None  # None for a registered limit.
    resource_class: str
    before: int | None
    after: int
    held: bool = False  # It would shrink a quota, and that was not asked for.


def supply(cloud: Cloud) -> Supply:
    """A host that is down still has its providers, and so still counts."""
    found = Supply(Counter(), Counter(), Counter())
    for card in (card for node in cloud.nodes for card in cards.of(node)):
        for held in (held for provider in card.providers for held in provider.inventories):
            found.sure[held.resource_class] += held.used if card.surplus else held.capacity
            found.possible[held.resource_class] += held.total or max(1, held.capacity, held.used)
            found.used[held.resource_class] += held.used
            if card.surplus:
                found.overstated.add(held.resource_class)
    return found


def _amount(share: Share, capacity: int) -> int:
    return int(Fraction(str(share.amount)) * capacity / 100) if share.percent else int(share.amount)


def plan(
    shares: Iterable[Share],
    defaults: Mapping[str, int],
    have: Supply,
    limits: Limits,
    *,
    shrink: bool,
) -> Iterator[Write]:
    """A registered limit is only ever created: Keystone freezes it at the first override."""
    shares = list(shares)
    # A first limit that rests on too low a capacity would take from those who had none.
    unsure = {
        s.resource_class
        for s in shares
        if s.percent and s.resource_class not in limits.registered and not shrink
        if have.is_doubtful(s.resource_class)
    }
    for name in sorted({*defaults, *(share.resource_class for share in shares)}):
        if name not in limits.registered:
            yield Write(None, name, None, defaults.get(name, 0), held=name in unsure)
    for share in shares:
        name = share.resource_class
        now, wanted = limits.of(share.project, name), _amount(share, have.sure[name])
        if now is not None and (now == UNLIMITED or wanted < now):
            wanted = _amount(share, have.possible[name])
            if now == UNLIMITED or wanted < now:
                yield Write(share.project, name, now, wanted, held=not shrink)
        elif wanted != (defaults.get(name, 0) if now is None else now):
            yield Write(share.project, name, now, wanted, held=name in unsure)
