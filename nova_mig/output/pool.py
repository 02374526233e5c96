"""Changes to the cards of a cloud, as text and as JSON."""

from rich.console import Console
from rich.text import Text

from nova_mig.model.fleet_plan import FleetOutcome, Result
from nova_mig.model.layout import Layout
from nova_mig.output.document import Document
from nova_mig.output.terminal import paragraph
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.slices import notation, solver

_UNIT = 8  # Columns for each unit of memory.


def _bar(card: ReportedCard, slices: Layout, busy: Layout) -> Text:
    units = max(start + p.size for p in card.report.profiles for start in p.starts)
    width, bar = _UNIT if units <= 8 else _UNIT - 3, Text()
    for place in solver.ordered(slices):
        bar.append("." * (place.start * width - len(bar)))
        room = place.size * width - 2
        name = ("#" if place in busy else "") + place.profile
        name = name if len(name) <= room else name.partition(".")[0]
        bar.append(f"[{name:^{room}}]", style="bold blue" if place in busy else "green")
    return bar.append("." * (units * width - len(bar)))


def card_text(out: Console, card: ReportedCard, slices: Layout, busy: Layout) -> None:
    paragraph(out, f"{card}  {card.report.model}", style="bold")
    out.print(Text("  now    ") + _bar(card, card.report.slices, card.report.busy))
    out.print(Text("  after  ") + _bar(card, slices, busy))


def card_json(card: ReportedCard, slices: Layout, busy: Layout) -> Document:
    def side(layout: Layout, held: Layout) -> Document:
        pieces = [{**place.fields, "busy": place in held} for place in solver.ordered(layout)]
        return {"layout": notation.spell(layout), "slices": pieces}

    return {
        "host": card.node.name,
        "address": card.address,
        "before": side(card.report.slices, card.report.busy),
        "after": side(slices, busy),
    }


def ending(result: Result) -> Document:
    return {"state": result.state.value, "error": str(result.error) if result.error else None}


def steps_json(outcome: FleetOutcome) -> list[Document]:
    return [
        {"action": result.step.action, "subject": result.step.subject, **ending(result)}
        for result in outcome.results
    ]
