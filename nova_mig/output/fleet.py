"""A fleet audit as a table, JSON and CSV."""

import csv
import io

from rich.console import Console

from nova_mig.model.channel import CardReport
from nova_mig.output import document, layouts
from nova_mig.output import text as report
from nova_mig.output.document import Document
from nova_mig.output.escape import printable
from nova_mig.output.terminal import paragraph, table, text
from nova_mig.rules.fleet.audit.survey import CardRow, Survey, add_up
from nova_mig.rules.slices import notation, solver
from nova_mig.rules.words import count

_FORMULA = ("=", "+", "-", "@")


def verdict(result: Survey) -> str:
    summary = report.state((found for _, found in result.findings), result.unchecked, 5)
    hosts = count(len({row.host for row in result.cards}), "GPU host")
    scope = "" if result.cloud.servers is not None or result.unchecked else ", by Placement alone"
    return f"{hosts} with {count(len(result.cards), 'card')}{scope}: {summary}."


def capacity_rows(result: Survey, by: str) -> tuple[list[str], list[list[str]]]:
    if by == "card":
        groups = [([row.host, row.card.address], row.capacity) for row in result.cards]
    elif by == "host":
        groups = [([host], entries) for host, entries in result.by_host().items()]
    else:
        groups = [([], add_up(result.cards))]
    keys = {"class": [], "host": ["host"], "card": ["host", "gpu"]}[by]
    rows = [
        [*key, c.resource_class, *map(report.figure, (c.advertised, c.real, c.used))]
        for key, entries in groups
        for c in entries
    ]
    return [*keys, "class", "advertised", "real", "used"], rows


def upgrade_rows(result: Survey) -> tuple[list[str], list[list[str]]]:
    """A row for each class whose offer changes, and one for a host on which none does."""
    rows = []
    for host, seen in result.previews.items():
        starts = {True: "yes", False: "NO", None: "?"}[seen.starts]
        changes = [
            [c.resource_class, *map(report.figure, (c.before, c.after, c.repaired))]
            for c in seen.capacity
            if seen.starts is not False and c.before != c.after
        ]
        same = ["no change" if seen.starts else "", "", "", ""]
        rows += [[host, starts, *cells] for cells in changes or [same]]
    return ["host", "starts", "class", "now", "after", "after apply"], rows


def page(out: Console, result: Survey, by: str) -> None:
    for host, found in result.findings:
        label = text(f"{found.severity.value} {found.code}", report.STYLES[found.severity])
        out.print(label, text(" ".join(dict.fromkeys(filter(None, [host, found.subject])))))
        paragraph(out, found.message, "  ")
        out.print(text(f"  Fix: {found.fix}"))  # On one line, so that a command can be copied.
    if result.findings:
        out.print()
    header, rows = capacity_rows(result, by)
    if rows:
        cells = [list(map(text, row)) for row in rows]
        table(out, [name.upper() for name in header], cells, numbers=True, names=len(header) - 3)
        out.print()
    if result.previews:
        paragraph(out, f"Under Nova {result.release}:", style="bold")
        header, rows = upgrade_rows(result)
        cells = [list(map(text, row)) for row in rows]
        table(out, [name.upper() for name in header], cells, numbers=True, names=3)
        out.print()
    paragraph(out, verdict(result), style="bold")


def report_json(report: CardReport) -> Document:
    busy, fixed = report.in_use, report.busy
    return {
        "name": report.model,
        "driver": ".".join(map(str, report.driver)) or None,
        "layout": notation.spell(report.slices),
        "slices": [
            {**p.fields, "busy": p in busy, "fixed": p in fixed}
            for p in solver.ordered(report.slices)
        ],
        "marks": sorted(mark.name.lower() for mark in report.marks),
        "unmet": sorted(report.unmet),
    }


def _wishes_json(row: CardRow) -> Document:
    drain = row.drain and {"since": document.time(row.drain.since), "reason": row.drain.reason}
    holds = [{"id": h.name, "until": document.time(h.until), "reason": h.reason} for h in row.holds]
    return {"drain": drain, "holds": holds}


def as_json(result: Survey) -> Document:
    cards: dict[str, list[Document]] = {}
    for row in result.cards:
        entry: Document = {"address": row.card.address, "capacity": document.capacity(row.capacity)}
        if row.report:
            entry.update(report_json(row.report), **_wishes_json(row))
        cards.setdefault(row.host, []).append(entry)
    upgrade = [
        {"host": host, "starts": seen.starts, "forecast": layouts.forecast_json(seen)}
        for host, seen in result.previews.items()
    ]
    return {
        "version": document.VERSION,
        **({"release": result.release, "upgrade": upgrade} if result.release else {}),
        "findings": [document.finding(host, found) for host, found in result.findings],
        "capacity": document.capacity(add_up(result.cards)),
        "unchecked": document.unchecked(result.unchecked),
        "hosts": [
            {"host": host, "capacity": document.capacity(entries), "gpus": cards[host]}
            for host, entries in result.by_host().items()
        ],
    }


def _cell(value: str) -> str:
    """A spreadsheet would run a name that begins like a formula."""
    return ("'" if value.lstrip().startswith(_FORMULA) else "") + printable(value)


def as_csv(result: Survey, by: str | None) -> str:
    """The findings, or with by the capacity. Either way, what was not seen is a row too."""
    if by:
        header, rows = capacity_rows(result, by)
        blank = ["?"] * (len(header) - 1)
        rows += [[f"NOT CHECKED: {entry.subject}", *blank] for entry in result.unchecked]
    else:
        header = ["severity", "code", "host", "subject", "message", "fix"]
        rows = [["unchecked", "", "", u.subject, u.reason, ""] for u in result.unchecked]
        rows += [
            [f.severity.value, f.code, host or "", f.subject, f.message, f.fix]
            for host, f in result.findings
        ]
    return table_as_csv(header, rows)


def table_as_csv(header: list[str], rows: list[list[str]]) -> str:
    stream = io.StringIO()
    csv.writer(stream).writerows([header, *(list(map(_cell, row)) for row in rows)])
    return stream.getvalue()
