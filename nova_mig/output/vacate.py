"""The plans and outcomes of vacate and reopen, as text and as JSON."""

from collections.abc import Iterator, Sequence

from rich.console import Console

from nova_mig.model.cloud import Migration, Server
from nova_mig.model.fleet_plan import (
    AskDrain,
    AskUndrain,
    AwaitHost,
    Disable,
    Emptying,
    Enable,
    FleetOutcome,
    FleetPlan,
)
from nova_mig.model.host import Unchecked
from nova_mig.model.layout import Layout
from nova_mig.output import document, pool, room
from nova_mig.output.document import Document
from nova_mig.output.terminal import paragraph
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.rehoming import Rehoming
from nova_mig.rules.fleet.plan.vacating import Stay
from nova_mig.rules.slices import solver
from nova_mig.rules.words import count


def _changes(found: Rehoming) -> Iterator[tuple[ReportedCard, Layout, Layout]]:
    """Each card with its slices afterwards, and the busy ones among them."""
    for card, places in found.wanted.items():
        report = card.report
        slices = solver.with_slices(report.profiles, report.slices, report.busy, places)
        yield card, slices, report.busy | places


def closing_text(out: Console, plan: FleetPlan) -> None:
    for step in plan.steps:
        if isinstance(step, Disable | Enable):
            paragraph(out, f"{step.action.capitalize()} nova-compute on {step.host}.")
        elif isinstance(step, AskDrain | AskUndrain):
            paragraph(out, f"{step.action.capitalize()} {step.subject}.")
        elif isinstance(step, AwaitHost) and step.state == "clean":
            paragraph(out, f"Wait until {step.host} is clean, and Nova offers its slices.")


def plan_text(out: Console, found: Rehoming, plan: FleetPlan, begun: Sequence[Migration]) -> None:
    room.begun_text(out, begun)
    for change in _changes(found):
        pool.card_text(out, *change)
    room.moves_text(out, plan)
    closing_text(out, plan)


def stays_text(
    out: Console, found: Rehoming, stays: Sequence[Stay], without_gpu: Sequence[Server]
) -> None:
    for stay in stays:
        paragraph(
            out, f"{stay.server.title if stay.server else stay.subject} stays.", style="yellow"
        )
        paragraph(out, stay.why, "  ")
    if found.was_cut_short:
        paragraph(out, "Not every other way to place the servers was tried: there are too many.")
    if without_gpu:
        paragraph(
            out, f"Without a GPU, and so left on the host: {count(len(without_gpu), 'server')}."
        )
    for server in without_gpu:
        paragraph(out, f"{server.title}, {server.status}", "  ")


def _server(server: Server | None) -> Document:
    facts = (server.name, server.project, server.status) if server else (None,) * 3
    return dict(zip(("name", "project", "status"), facts, strict=True))


def stays_json(stays: Sequence[Stay], without_gpu: Sequence[Server]) -> Document:
    return {
        "staying": [{"server": s.subject, **_server(s.server), "why": s.why} for s in stays],
        "without_gpu": [{"server": server.uuid, **_server(server)} for server in without_gpu],
    }


def as_json(
    goal: Emptying,
    found: Rehoming | None,
    plan: FleetPlan | None,
    outcome: FleetOutcome,
    failures: Sequence[Exception],
    unchecked: Sequence[Unchecked],
) -> Document:
    return {
        "version": document.VERSION,
        "host": goal.host,
        "address": goal.card,
        "gpus": [pool.card_json(*change) for change in _changes(found)] if found else [],
        "moves": room.moves_json(plan, outcome),
        "steps": pool.steps_json(outcome),
        "errors": [str(error) for error in failures],
        "unchecked": document.unchecked(unchecked),
    }
