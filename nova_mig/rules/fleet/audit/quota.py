"""From shares of capacity to unified limits."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from nova_mig.model.channel import CardReport, Mark
from nova_mig.model.cloud import Cloud, Limits, Share
from nova_mig.model.nova import UNITS_CLASS
from nova_mig.rules.fleet.audit import cards, fitting, reports
from nova_mig.rules.slices import solver

UNLIMITED = -1
OPEN = 2**31 - 1  # What we register for no limit. Older Novas take -1 for a limit below 0.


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


def _could_hold(report: CardReport | None) -> Counter[str]:
    """Nothing unless the card follows demand, so that its present layout says little."""
    marks = report.marks if report else frozenset()
    is_elastic = not marks.isdisjoint((Mark.ACCEPTS, Mark.KEEPS_HOLDS, Mark.KEEP_FREE))
    if not (report and is_elastic and marks.isdisjoint((Mark.DECLARED, Mark.VFIO, Mark.SHARED))):
        return Counter()
    names = {offer.resource_class for offer in report.offers}
    return +Counter({name: fitting.most_slices(report, solver.NOTHING, name) for name in names})


def supply(cloud: Cloud) -> Supply:
    """A host that is down still has its providers and its last report, and so still counts."""
    found = Supply(Counter(), Counter(), Counter())
    for node in cloud.nodes:
        last = reports.hear(node, cloud.observed_at, snapshot_at=0).cards
        elastic = {address: room for address, told in last.items() if (room := _could_hold(told))}
        for address, room in elastic.items():
            found.possible.update(room)
            found.sure.update(room if last[address].is_sound else ())
        for card in cards.of(node):
            _count_providers(found, card, is_elastic=card.address in elastic)
        for held in (held for held in node.inventories if held.resource_class == UNITS_CLASS):
            found.sure[UNITS_CLASS] += held.capacity
            found.possible[UNITS_CLASS] += held.capacity
            found.used[UNITS_CLASS] += held.used
    return found


def _count_providers(found: Supply, card: cards.FleetCard, *, is_elastic: bool) -> None:
    for held in (held for provider in card.providers for held in provider.inventories):
        found.used[held.resource_class] += held.used
        if not is_elastic:
            found.sure[held.resource_class] += held.used if card.surplus else held.capacity
            found.possible[held.resource_class] += held.total or max(1, held.capacity, held.used)
            found.overstated.update([held.resource_class] if card.surplus else ())


def _amount(share: Share, capacity: int) -> int:
    """A percentage rounds down, but not to nothing."""
    if not share.percent:
        return int(share.amount)
    exact = Fraction(str(share.amount)) * capacity / 100
    return max(int(exact), exact > 0)


def is_first_limit(limits: Limits, project: str, name: str) -> bool:
    """Whether it has had none but that of an open class, or a default that is below its use.

    The latter is left by a first sync that was cut short: Keystone wants the default first.
    """
    default = limits.registered.get(name, OPEN)
    is_open = default == OPEN or 0 <= default < limits.used.get((project, name), 0)
    return is_open and (project, name) not in limits.overrides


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
        if s.percent and is_first_limit(limits, s.project, s.resource_class) and not shrink
        if have.is_doubtful(s.resource_class)
    }
    names = sorted({*defaults, *(share.resource_class for share in shares)})
    new = {name: defaults.get(name, OPEN) for name in names if name not in limits.registered}
    yield from (Write(None, name, None, limit, held=name in unsure) for name, limit in new.items())
    sharing = {(share.project, share.resource_class) for share in shares}
    for (project, name), used in sorted(limits.used.items()):
        default = limits.registered.get(name, new.get(name, OPEN))
        is_bare = (project, name) not in sharing and (project, name) not in limits.overrides
        if is_bare and name in defaults and 0 <= default < used:
            # With shrink too it gets a limit of its own, which tells later runs that this is meant.
            now = limits.of(project, name)
            yield Write(project, name, now, default if shrink else used, held=name in unsure)
    for share in shares:
        yield from _for_a_share(share, have, limits, new, unsure, shrink=shrink)


def _for_a_share(
    share: Share,
    have: Supply,
    limits: Limits,
    new: Mapping[str, int],
    unsure: Container[str],
    *,
    shrink: bool,
) -> Iterator[Write]:
    project, name = share.project, share.resource_class
    now, wanted = limits.of(project, name), _amount(share, have.sure[name])
    if is_first_limit(limits, project, name):
        used = limits.used.get((project, name), 0)
        wanted = wanted if shrink else max(wanted, used)
        if wanted != new.get(name) or wanted < used:
            yield Write(project, name, now, wanted, held=name in unsure)
    elif now is not None and (now == UNLIMITED or wanted < now):
        wanted = _amount(share, have.possible[name])
        if now == UNLIMITED or wanted < now:
            yield Write(project, name, now, wanted, held=not shrink)
    elif wanted != now:
        yield Write(project, name, now, wanted)


def losers(writes: Sequence[Write], limits: Limits) -> Iterator[tuple[str, str, int, int]]:
    """Each project that uses a class whose limit would fall, with that limit and its use."""
    after = {(write.project, write.resource_class): write for write in writes if not write.held}
    for (project, name), used in sorted(limits.used.items()):
        write = after.get((project, name)) or after.get((None, name))
        before = OPEN if not write or write.before in (None, UNLIMITED) else write.before or 0
        if used and write and 0 <= write.after < before:
            yield project, name, write.after, used
