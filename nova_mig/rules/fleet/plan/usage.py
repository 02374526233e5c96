"""Slice-hours, card-hours and requests that found no host, from the pasts of servers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from nova_mig.model.channel import Mark
from nova_mig.model.cloud import Cloud, Flavor, Life
from nova_mig.rules.fleet.audit import cards, reports, specs
from nova_mig.rules.fleet.plan.spans import Span
from nova_mig.rules.words import count, some

_DOUBTS = {
    "inferred": "The flavor before a resize is inferred from the order of the flavors, for",
    "lost": "Nova no longer tells the flavor before a resize, so the later one counts, for",
}


@dataclass(frozen=True)
class Past:
    life: Life
    spans: Sequence[Span]
    refusals: Sequence[float] = ()  # When a build or an unshelve found no host.


@dataclass
class Row:
    project: str
    resource_class: str
    server: str = ""  # Empty for all of the project's.
    servers: set[str] = field(default_factory=set)
    slice_hours: float = 0
    no_host: int = 0


class Meter:
    """Knows the classes, and the share of a card that each stands for."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud, self.cards = cloud, 0
        shares: defaultdict[str, set[float]] = defaultdict(set)
        for node in cloud.nodes:
            told = reports.hear(node, cloud.observed_at, snapshot_at=0).cards
            own = {card.address: card for card in cards.of(node)}
            self.cards += len(own.keys() | told.keys())
            for address, card in own.items():
                is_told = address in told and Mark.SHARED not in told[address].marks
                for name, profile in () if is_told else card.profiles.items():
                    shares[name].update([float(profile[0] / cards.MOST_UNITS)] if profile else ())
            for report in (each for each in told.values() if Mark.SHARED not in each.marks):
                units: dict[int | None, int] = {p.id: p.compute_units for p in report.profiles}
                for offer in (offer for offer in report.offers if offer.profile_id in units):
                    shares[offer.resource_class].add(units[offer.profile_id] / max(units.values()))
        self._shares, self._known = dict(shares), specs.vf_classes(cloud) | shares.keys()

    def asked(self, flavor: Flavor) -> Counter[str]:
        """An alias whose class is not known stands under its own name."""
        aliases = self._cloud.aliases
        found = specs.slices(flavor, self._known) + specs.devices(flavor, aliases)
        unknown = {
            name: n for name, n in specs.aliases(flavor).items() if name not in (aliases or {})
        }
        return found + Counter({f"alias:{name}": number for name, number in unknown.items()})

    def card_hours(self, row: Row) -> float | None:
        """None if the class stands for no one share of a card."""
        named = specs.profile_of_class(row.resource_class)
        shares = self._shares.get(row.resource_class) or (
            {named[0] / cards.MOST_UNITS} if named else ()
        )
        return row.slice_hours * min(shares) if len(shares) == 1 else None


def _hours(span: Span, since: float, until: float) -> float:
    return max(0, min(span.ended, until) - max(span.began, since)) / 3600


def tally(
    meter: Meter, pasts: Iterable[Past], since: float, until: float, *, by_server: bool = False
) -> list[Row]:
    rows: dict[tuple[str, str, str], Row] = {}

    def row_of(life: Life, name: str) -> Row:
        key = life.project, name, life.uuid if by_server else ""
        return rows.setdefault(key, Row(*key))

    for past in pasts:
        for span in (span for span in past.spans if _hours(span, since, until)):
            for name, number in meter.asked(span.flavor).items():
                row = row_of(past.life, name)
                row.servers.add(past.life.uuid)
                row.slice_hours += number * _hours(span, since, until)
        for time in (time for time in past.refusals if since <= time < until):
            earlier = [span.flavor for span in past.spans if span.began < time]
            for name in meter.asked(earlier[-1] if earlier else past.life.flavor):
                row_of(past.life, name).no_host += 1
    return [rows[key] for key in sorted(rows)]


def limits(
    meter: Meter, pasts: Sequence[Past], rows: Sequence[Row], since: float, until: float
) -> Iterator[str]:
    """What the records cannot show of this period."""
    for doubt, words in _DOUBTS.items():
        own = (
            p for p in pasts if any(s.doubt == doubt and _hours(s, since, until) for s in p.spans)
        )
        if servers := [past.life.uuid for past in own]:
            yield f"{words} {count(len(servers), 'server')}: {some(servers, 5)}."
    if names := sorted({row.resource_class for row in rows if meter.card_hours(row) is None}):
        yield f"The share of a card is not known for {some(names, 5)}, so no card-hours count."
    if any(row.no_host for row in rows):
        yield "A request with no host may have lacked CPU or RAM, and a retry counts again."
