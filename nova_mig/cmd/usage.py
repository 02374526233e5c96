"""nova-mig usage."""

import argparse
import json
import logging

from nova_mig.cmd import moments
from nova_mig.cmd.unchecked import exit_status
from nova_mig.errors import BadInput
from nova_mig.fleet.observe import FleetObserver
from nova_mig.output import document, fleet, terminal
from nova_mig.output.terminal import paragraph, table, text
from nova_mig.rules.fleet.plan import usage
from nova_mig.systems.openstack.cloud_api import CloudApi
from nova_mig.systems.openstack.identity import Identity

LOG = logging.getLogger(__name__)
_KEYS = ["project", "project_name", "class", "servers", "slice_hours", "no_host"]


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    since, now = moments.parse("--since", args.since), moments.parse("--until", "0s")
    until = min(now, moments.parse("--until", args.until))
    if not 0 <= since.timestamp() < until.timestamp():
        raise BadInput("--since must be after 1970, and before both --until and now.")
    cloud, lives = observer.all_trees(), observer.compute.lives(since.timestamp())
    names = observer.attempt("the projects' names", Identity(api).projects) or {}
    rows = [
        [
            row.project,
            names.get(row.project, ("",))[0],
            row.resource_class,
            row.servers,
            round(row.slice_hours, 2),
            row.no_host,
        ]
        for row in usage.tally(cloud, lives, since.timestamp(), until.timestamp())
    ]
    if args.format == "json":
        report = {
            "version": document.VERSION,
            "since": since.isoformat(timespec="seconds"),
            "until": until.isoformat(timespec="seconds"),
            "usage": [dict(zip(_KEYS, row, strict=True)) for row in rows],
            "limits": usage.LIMITS,
            "unchecked": document.unchecked(observer.unchecked),
        }
        print(json.dumps(report, indent=2))
    elif args.format == "csv":
        print(fleet.table_as_csv(_KEYS, [list(map(str, row)) for row in rows]), end="")
        for line in usage.LIMITS:
            LOG.info("nova-mig: %s", line)
    else:
        out = terminal.console()
        period = f"From {since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M} UTC"
        paragraph(
            out, f"{period}:" if rows else f"{period}, no server asked for a GPU.", style="bold"
        )
        if rows:
            cells = [[text(str(cell)) for cell in (row[1] or row[0], *row[2:])] for row in rows]
            table(
                out,
                ["PROJECT", "CLASS", "SERVERS", "SLICE-HOURS", "NO HOST"],
                cells,
                numbers=True,
                names=2,
            )
        out.print()
        for line in usage.LIMITS:
            paragraph(out, line, "* ")
    return exit_status(observer.unchecked)
