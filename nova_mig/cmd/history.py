"""nova-mig history."""

import argparse
import dataclasses
import itertools
import json
import logging
import os

from nova_mig.cmd import flags, moments
from nova_mig.errors import BadInput, Exit
from nova_mig.host import history
from nova_mig.model.fleet_plan import (
    AwaitHost,
    FleetEntry,
    FleetStep,
    Hold,
    Migrate,
    SetLimit,
    SetWish,
)
from nova_mig.model.history import Entry
from nova_mig.output import document, terminal
from nova_mig.output.terminal import paragraph
from nova_mig.rules.slices import notation
from nova_mig.rules.words import count
from nova_mig.systems.formats import codec
from nova_mig.systems.storage import fleet_record

LOG = logging.getLogger(__name__)


def _as_json(entry: Entry) -> dict[str, object]:
    who = {"time": entry.time, "by": entry.by, "user": entry.user}
    who["asked_by"] = entry.asked_by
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
        if entry.asked_by not in ("", entry.user):
            paragraph(out, entry.asked_by, "  Asked by: ")
        if entry.result != "done":
            paragraph(out, entry.result, "  Result: ", "yellow")
    paragraph(out, f"{count(len(entries), 'change')} on record.")


def _fleet_json(entry: FleetEntry) -> dict[str, object]:
    fields = codec.to_plain(entry)
    details = fields.pop("step")
    del fields["id"], details["action"]
    return {
        **fields,
        "action": entry.step.action,
        "subject": entry.step.subject,
        "details": details,
    }


def _what(step: FleetStep) -> str:
    if isinstance(step, Migrate):
        return f"{'live' if step.live else 'cold'} from {step.host} to {step.to}"
    if isinstance(step, AwaitHost):
        return step.state
    if isinstance(step, SetLimit):
        return f"to {step.after}"
    return notation.spell(step.slices) if isinstance(step, SetWish | Hold) else ""


def _show_fleet(entries: list[FleetEntry]) -> None:
    """Steps that follow each other for one command stand under one heading."""
    out = terminal.console()
    for (user, command, cloud, reason), own in itertools.groupby(
        entries, lambda entry: (entry.user, entry.command, entry.cloud, entry.reason)
    ):
        paragraph(out, f"{command}  ({user}, {cloud})", style="bold")
        if reason:
            paragraph(out, reason, "  Why: ")
        for entry in own:
            step, wish = entry.step, f"(wish {entry.wish})" if entry.wish else ""
            words = " ".join(filter(None, [step.action, step.subject, _what(step), wish]))
            paragraph(out, words, f"  {entry.time[:19].replace('T', ' ')} UTC  ")
            if entry.result != "done":
                paragraph(out, entry.result, "    Result: ", "yellow")
    paragraph(out, f"{count(len(entries), 'step')} on record.")


def _of_the_fleet(args: argparse.Namespace, since: str) -> list[str]:
    if args.config_file or args.config_dir:
        raise BadInput("--fleet reads no nova-mig.conf. Name the record's folder with --record.")
    if args.record and not os.path.isdir(args.record):
        raise BadInput(f"{args.record}: no such folder. Name the one that the commands were given.")
    folders = [args.record] if args.record else fleet_record.every_folder()
    read = [fleet_record.JOURNAL.read(folder) for folder in folders]
    entries = [entry for found, _ in read for entry in found if entry.time >= since]
    entries.sort(key=lambda entry: entry.time)
    if args.format == "json":
        _print_json(list(map(_fleet_json, entries)))
    else:
        _show_fleet(entries)
    return [trouble for _, troubles in read for trouble in troubles]


def _of_the_host(args: argparse.Namespace, since: str) -> list[str]:
    if args.record:
        raise BadInput("--record is for the admin's commands. Add --fleet.")
    entries, troubles = history.JOURNAL.read(flags.own_options(args).state_dir)
    entries = [entry for entry in entries if entry.time >= since]
    if args.format == "json":
        _print_json(list(map(_as_json, entries)))
    else:
        _show(entries)
    return troubles


def _print_json(entries: list[dict[str, object]]) -> None:
    print(json.dumps({"version": document.VERSION, "entries": entries}, indent=2))


def run(args: argparse.Namespace) -> int:
    since = ""
    if args.since is not None:  # As an entry has its time, so that the two compare as text.
        since = moments.parse("--since", args.since).isoformat(timespec="milliseconds")
    troubles = _of_the_fleet(args, since) if args.fleet else _of_the_host(args, since)
    if troubles:
        LOG.error("nova-mig: %s left out. The first: %s", count(len(troubles), "line"), troubles[0])
    return Exit.FAILED if troubles else Exit.DONE
