"""A fleet audit as one HTML page that needs no other file."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from nova_mig.model.channel import Mark
from nova_mig.model.finding import Severity
from nova_mig.output import fleet, templates
from nova_mig.rules.fleet.audit.cards import MOST_UNITS, Units, offer
from nova_mig.rules.fleet.audit.survey import CardRow, Survey, add_up
from nova_mig.rules.host.join import preconditions
from nova_mig.rules.slices import notation, solver


@dataclass(frozen=True)
class Cell:
    label: str
    width: float  # A share of the bar, in percent.
    state: str
    title: str = ""


def _cells(row: CardRow) -> Iterator[Cell]:
    """The slices where they are if the host tells, and otherwise the providers side by side."""
    if (report := row.report) and report.profiles:
        whole = max(start + profile.size for profile in report.profiles for start in profile.starts)
        position, busy = 0, report.in_use
        is_shut = Mark.DRAINED in report.marks or preconditions.closes(report.unmet)
        for place in solver.ordered(report.slices):
            if place.start > position:
                yield Cell("", (place.start - position) * 100 / whole, "gap")
            state = "used" if place in busy else "fenced" if is_shut else "free"
            yield Cell(place.profile, place.size * 100 / whole, state, str(place))
            position = place.start + place.size
        return
    card = row.card
    shown = [(p, card.profile(p) or (1, "?")) for p in card.providers if p.inventories]
    shown.sort(key=lambda item: (not item[0].allocated, not offer(item[0])))
    unit = 100 / float(max(MOST_UNITS, sum(units for _, (units, _) in shown)))
    total: Units = 0
    for provider, (units, name) in shown:
        total += units * offer(provider) if name != "?" else 0
        state = "over" if total > MOST_UNITS else "free"
        state = "used" if provider.allocated else "fenced" if provider.fenced else state
        yield Cell(name if len(shown) <= MOST_UNITS else name[:2], units * unit, state, provider.vf)


def _notes(row: CardRow) -> Iterator[tuple[str, str]]:
    """Each with its severity."""
    for each in row.unmet:
        yield each.severity.value, f"It {each.reason}."
    if row.is_drained:
        since = f" since {templates.moment(row.drain.since)}" if row.drain else ""
        yield "warning", _with_reason(f"Drained{since}", row.drain.reason if row.drain else "")
    for hold in row.holds if row.report else ():
        assert row.report
        slices = notation.spell(solver.at(row.report.profiles, hold.slices) or ())
        whose = " for a project" if hold.project else ""
        words = f"{slices} held{whose} by {hold.owner} until {templates.moment(hold.until)}"
        yield "info", _with_reason(words, hold.reason)


def _with_reason(words: str, reason: str) -> str:
    return f"{words}: {reason}" if reason else f"{words}."


def render(result: Survey) -> str:
    worst: defaultdict[str | None, str] = defaultdict(str)
    for host, found in reversed(result.findings):
        worst[host] = "" if found.severity is Severity.INFO else found.severity.value
    hosts = [(name, list(rows)) for name, rows in itertools.groupby(result.cards, lambda r: r.host)]
    return templates.render(
        "page",
        result.cloud.observed_at,
        result=result,
        verdict=fleet.verdict(result),
        capacity=add_up(result.cards),
        free=sum((row.free for row in result.cards), Counter[str]()),
        codes=sorted({found.code for _, found in result.findings}),
        hosts=sorted(hosts, key=lambda host: ("error", "warning", "").index(worst[host[0]])),
        worst=worst,
        cells=_cells,
        upgrade=fleet.upgrade_rows(result),
        notes=_notes,
    )
