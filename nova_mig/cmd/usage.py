"""nova-mig usage."""

import argparse
import json
import logging
from collections.abc import Sequence

from nova_mig.cmd import moments
from nova_mig.cmd.unchecked import exit_status
from nova_mig.errors import BadInput
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.usage import read
from nova_mig.output import document, fleet, terminal
from nova_mig.output.document import Document
from nova_mig.output.terminal import paragraph, table, text
from nova_mig.rules.fleet.plan import usage
from nova_mig.rules.words import count
from nova_mig.systems.openstack.cloud_api import CloudApi
from nova_mig.systems.openstack.identity import Identity

LOG = logging.getLogger(__name__)
_KEYS = ["project", "project_name", "class", "servers", "slice_hours", "no_host", "card_hours"]


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    since, now = moments.parse("--since", args.since), moments.parse("--until", "0s")
    until = min(now, moments.parse("--until", args.until))
    if not 0 <= since.timestamp() < until.timestamp():
        raise BadInput("--since must be after 1970, and before both --until and now.")
    meter, period = usage.Meter(observer.all_trees()), (since.timestamp(), until.timestamp())
    pasts = read(observer, meter, period[0])
    names = observer.attempt("the projects' names", lambda: Identity(api).projects()) or {}
    found = usage.tally(meter, pasts, *period, by_server=args.by_server)
    limits = list(usage.limits(meter, pasts, found, *period))
    keys, rows = _KEYS + ["server"] * args.by_server, []
    digits = 2 if args.format == "text" else 4
    for row in found:
        card_hours = meter.card_hours(row)
        whose = row.project, names.get(row.project, ("",))[0], row.resource_class
        hours = (
            round(row.slice_hours, digits),
            row.no_host,
            card_hours and round(card_hours, digits),
        )
        rows.append(dict(zip(keys, (*whose, len(row.servers), *hours, row.server), strict=False)))
    capacity = _capacity(meter, found, (period[1] - period[0]) / 3600)
    if args.format == "json":
        report = {
            "version": document.VERSION,
            "since": since.isoformat(timespec="seconds"),
            "until": until.isoformat(timespec="seconds"),
            "usage": rows,
            "capacity": capacity,
            "limits": limits,
            "unchecked": document.unchecked(observer.unchecked),
        }
        print(json.dumps(report, indent=2))
    elif args.format == "csv":
        cells = [["" if cell is None else str(cell) for cell in row.values()] for row in rows]
        print(fleet.table_as_csv(keys, cells), end="")
        for line in limits:
            LOG.info("nova-mig: %s", line)
    else:
        _print(f"From {since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M} UTC", rows, capacity, limits)
    return exit_status(observer.unchecked)


def _capacity(meter: usage.Meter, rows: Sequence[usage.Row], hours: float) -> Document:
    """That of the cards which the cloud has now."""
    used, whole = sum(meter.card_hours(row) or 0 for row in rows), meter.cards * hours
    return {
        "cards": meter.cards,
        "card_hours": round(whole, 2),
        "used": round(used, 2),
        "utilisation": round(used / whole, 4) if whole else None,
    }


def _print(period: str, rows: list[Document], capacity: Document, limits: list[str]) -> None:
    out = terminal.console()
    paragraph(out, f"{period}:" if rows else f"{period}, no server asked for a GPU.", style="bold")
    if rows:
        names = ["class", *(["server"] if "server" in rows[0] else [])]
        keys = [*names, "servers", "slice_hours", "card_hours", "no_host"]
        cells = [
            [
                text(row["project_name"] or row["project"]),
                *(text("?" if row[key] is None else str(row[key])) for key in keys),
            ]
            for row in rows
        ]
        heads = [key.upper().replace("_HOURS", "-HOURS").replace("_", " ") for key in keys]
        table(out, ["PROJECT", *heads], cells, numbers=True, names=1 + len(names))
    if rows and capacity["cards"]:
        cards = count(capacity["cards"], "card")
        share = f"{capacity['utilisation']:.1%} of what the {cards} of today could give"
        paragraph(out, f"{capacity['used']} card-hours, {share}.")
    for line in limits:
        paragraph(out, line, "* ")
