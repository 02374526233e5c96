"""make-room's plan and outcome, as text and as JSON."""

from collections.abc import Sequence

from rich.console import Console

from nova_mig.model.cloud import Migration
from nova_mig.model.fleet_plan import FleetOutcome, FleetPlan, Hold, Migrate, SetWish, State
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


def _holds(outcome: FleetOutcome) -> list[Hold | SetWish]:
    """Rule F5. Only those that were written, and read back."""
    done = (step for step in outcome.done if isinstance(step, Hold | SetWish))
    return [step for step in done if isinstance(step, Hold) or step.kind == "hold"]


def verdict(what: str, found: RoomPlan, plan: FleetPlan, outcome: FleetOutcome) -> str:
    is_unawaited = any(isinstance(s, SetWish) and s.kind != "working" for s in plan.steps)
    words = [f"The agents have been asked for {what}." if is_unawaited else f"Nova offers {what}."]
    if holds := _holds(outcome):
        held = {(step.host, step.card) for step in holds}
        others = [str(card) for card in found.targets if card.key not in held]
        but = f", except on {some(others, 3)}, which takes no hold" if others else ""
        minutes = f"{holds[0].seconds / 60:.0f} minutes"
        words.append(f"For {minutes} neither balance nor keep_free takes that away{but}.")
    else:
        words.append("Nothing is held.")
    return " ".join(words)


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
) -> Document:
    return {
        "version": document.VERSION,
        "possible": found is not None,
        "gpus": [pool.card_json(c, *found.after(c)) for c in found.wanted] if found else [],
        "moves": moves_json(plan, outcome),
        "holds": [
            {"host": step.host, "address": step.card, "minutes": round(step.seconds / 60)}
            for step in _holds(outcome)
        ],
        "steps": pool.steps_json(outcome),
        "errors": [str(error) for error in failures],
        "unchecked": document.unchecked(unchecked),
    }
