"""What is free, for users. Nothing here names a host, a server or a project."""

from collections.abc import Sequence

from rich.console import Console

from nova_mig.output import document
from nova_mig.output.document import Document
from nova_mig.output.terminal import paragraph, table, text
from nova_mig.rules.fleet.plan.availability import Room

_FRESH_SECONDS = 900  # After that, the page hides its figures.


def _spell(value: int | str | None) -> str:
    return "unknown" if value is None else str(value)


def as_text(out: Console, rooms: Sequence[Room], *, is_whole: bool) -> None:
    if not rooms:
        paragraph(out, "No flavor asks for a GPU." if is_whole else "What is free is unknown.")
        return
    rows = [[room.flavor.name, room.zone, room.now, room.possible] for room in rooms]
    cells = [[text(_spell(cell)) for cell in row] for row in rows]
    table(out, ["FLAVOR", "ZONE", "NOW", "POSSIBLE"], cells, numbers=True, names=2)


def as_json(rooms: Sequence[Room], now: float, *, is_whole: bool) -> Document:
    return {
        "version": document.VERSION,
        "time": document.time(now),
        "complete": is_whole,
        "flavors": [
            {
                "flavor": room.flavor.name,
                "public": room.flavor.is_public,
                "zone": room.zone,
                "now": room.now,
                "possible": room.possible,
            }
            for room in rooms
        ],
    }


def as_page(rooms: Sequence[Room], now: float, *, is_whole: bool) -> str:
    from nova_mig.output import templates

    return templates.render(
        "availability",
        now,
        rooms=[room for room in rooms if room.flavor.is_public],
        is_whole=is_whole,
        spell=_spell,
        stale_at=round(now + _FRESH_SECONDS),
    )


def as_metrics(rooms: Sequence[Room], now: float, *, is_whole: bool) -> str:
    from nova_mig.output.prometheus import Textfile

    file = Textfile("nova_mig_availability_")
    file.figure("timestamp_seconds", "When the cloud was read.", now)
    file.figure("complete", "1 if all of it could be read.", is_whole)
    for name, words in (
        ("now", "Servers that would build."),
        ("possible", "The same, with idle space re-sliced for that flavor alone."),
    ):
        rows = (((room.flavor.name, room.zone or ""), getattr(room, name)) for room in rooms)
        file.figures(name, words, ("flavor", "zone"), rows)
    return str(file)
