"""nova-mig history."""

import argparse
import dataclasses
import json
import logging

from nova_mig.cmd import flags, moments
from nova_mig.errors import Exit
from nova_mig.host import history
from nova_mig.model.history import Entry
from nova_mig.output import document, terminal
from nova_mig.output.terminal import paragraph
from nova_mig.rules.words import count

LOG = logging.getLogger(__name__)


def _as_json(entry: Entry) -> dict[str, object]:
    who = {"time": entry.time, "by": entry.by, "user": entry.user}
    return {**who, **dataclasses.asdict(entry.step), "before": entry.before, "result": entry.result}


def _show(entries: list[Entry]) -> None:
    out = terminal.console()
    for entry in entries:
        step = entry.step
        what = step.slice.get("profile") if step.slice else step.type or ""
        head = f"{entry.time[:19].replace('T', ' ')} UTC  {entry.by} ({entry.user})"
        paragraph(out, f"{head}  {step.action} {step.subject} {what}".strip(), style="bold")
        for label, words in (("Why", step.reason), ("Before", entry.before)):
            paragraph(out, words, f"  {label}: ")
        if entry.result != "done":
            paragraph(out, entry.result, "  Result: ", "yellow")
    paragraph(out, f"{count(len(entries), 'change')} on record.")


def run(args: argparse.Namespace) -> int:
    since = ""
    if args.since is not None:  # As an entry has its time, so that the two compare as text.
        since = moments.parse("--since", args.since).isoformat(timespec="milliseconds")
    entries, troubles = history.read(flags.own_options(args).state_dir)
    entries = [entry for entry in entries if entry.time >= since]
    if args.format == "json":
        report = {"version": document.VERSION, "entries": list(map(_as_json, entries))}
        print(json.dumps(report, indent=2))
    else:
        _show(entries)
    if troubles:
        LOG.error("nova-mig: %s left out. The first: %s", count(len(troubles), "line"), troubles[0])
    return Exit.FAILED if troubles else Exit.DONE
