"""make-room's plan and outcome, as text and as JSON."""

from collections.abc import Sequence

from rich.console import Console

from nova_mig.model.channel import Mark, hold_flavor, hold_name
from nova_mig.model.cloud import Migration
from nova_mig.model.fleet_plan import (
    FleetOutcome,
    FleetPlan,
    Hold,
    MakeFlavor,
    Migrate,
    SetWish,
    State,
)
from nova_mig.model.host import Unchecked
from nova_mig.output import document, pool
from nova_mig.output.document import Document
from nova_mig.output.terminal import paragraph
from nova_mig.rules.fleet.plan.room import RoomPlan
from nova_mig.rules.words import some


def _kind(move: Migrate) -> str:
    return "live" if move.live else "cold"


def begun_text(out: Console, begun: Sequence[Migration]) -> None:
    for migration in begun:
        paragraph(out, f"Finish the move of {migration.server}, which an earlier run has begun.")


def plan_text(
    out: Console, found: RoomPlan | None, plan: FleetPlan, begun: Sequence[Migration]
) -> None:
    begun_text(out, begun)
    for card in found.wanted if found else ():
        assert found
        pool.card_text(out, card, *found.after(card))
    moves_text(out, plan)


def moves_text(out: Console, plan: FleetPlan) -> None:
    for move in plan.moves:
        effect = " That restarts it." if move.restarts else ""
        paragraph(out, f"Move {move.server} from {move.host} to {move.to}.")
        facts = f"Project {move.project}, zone {move.zone}, {move.status}, {_kind(move)}."
        paragraph(out, facts + effect, "  ")
        if move.warning:
            paragraph(out, move.warning, "  ", "yellow")


def _holds(outcome: FleetOutcome) -> list[Hold]:
    """Rule F5. Only those that were written, and read back."""
    return [step for step in outcome.done if isinstance(step, Hold) and not step.is_early]


def _flavor(outcome: FleetOutcome, hold: int) -> str | None:
    is_made = any(isinstance(step, MakeFlavor) for step in outcome.done)
    return hold_flavor(hold) if is_made else None


def verdict(what: str, found: RoomPlan, plan: FleetPlan, outcome: FleetOutcome, hold: int) -> str:
    is_unawaited = any(isinstance(s, SetWish) and s.kind != "working" for s in plan.steps)
    words = f"The agents have been asked for {what}." if is_unawaited else f"Nova offers {what}."
    if not (holds := _holds(outcome)):
        return f"{words} Nothing is held."
    words += f" Hold {hold_name(hold)} keeps that for {holds[0].seconds / 60:.0f} minutes"
    if flavor := _flavor(outcome, hold):
        return f"{words}, for its project alone. That builds with the flavor {flavor}."
    marks = {str(card): card.report.marks for card in found.targets}
    loose = [c for c, own in marks.items() if Mark.KEEP_FREE in own and Mark.KEEPS_HOLDS not in own]
    but = f" But keep_free can take it on {some(loose, 3)}." if loose else ""
    return f"{words} from being re-sliced.{but}"


def _move(move: Migrate, state: State) -> Document:
    where = {"server": move.server, "from": move.host, "to": move.to}
    whose = {"project": move.project, "zone": move.zone, "kind": _kind(move)}
    return {**where, **whose, "warning": move.warning or None, "state": state.value}


def moves_json(plan: FleetPlan | None, outcome: FleetOutcome) -> list[Document]:
    """The outcome spans every plan that was tried, and plan is the last."""
    states = {r.step: r.state for r in outcome.results if isinstance(r.step, Migrate)}
    last = plan.moves if plan else ()
    earlier = [move for move, state in states.items() if state is State.DONE and move not in last]
    return [_move(move, states.get(move, State.PLANNED)) for move in (*earlier, *last)]


def as_json(
    found: RoomPlan | None,
    plan: FleetPlan | None,
    outcome: FleetOutcome,
    failures: Sequence[Exception],
    unchecked: Sequence[Unchecked],
    hold: int,
) -> Document:
    return {
        "version": document.VERSION,
        "possible": found is not None,
        "gpus": [pool.card_json(c, *found.after(c)) for c in found.wanted] if found else [],
        "moves": moves_json(plan, outcome),
        "holds": [
            {
                "id": hold_name(hold),
                "host": step.host,
                "address": step.card,
                "minutes": round(step.seconds / 60),
                "flavor": _flavor(outcome, hold),
            }
            for step in _holds(outcome)
        ],
        "steps": pool.steps_json(outcome),
        "errors": [str(error) for error in failures],
        "unchecked": document.unchecked(unchecked),
    }
