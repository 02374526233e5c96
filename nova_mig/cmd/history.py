"""nova-mig history."""

import argparse
import dataclasses
import json
import logging
from datetime import datetime, timedelta, timezone

from nova_mig.cmd import flags
from nova_mig.errors import BadInput
from nova_mig.host import history
from nova_mig.model.history import Entry
from nova_mig.report import document, terminal
from nova_mig.report.terminal import paragraph
from nova_mig.rules.case import count

LOG = logging.getLogger(__name__)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _moment(when: str) -> str:
    """As an entry has its time, so that the two compare as text."""
    number, unit = when.strip()[:-1], when.strip()[-1:].lower()
    try:
        if number.isdecimal() and unit in _UNITS:
            moment = datetime.now(timezone.utc) - timedelta(**{_UNITS[unit]: int(number)})
        else:  # Before Python 3.11, fromisoformat does not know the Z.
            moment = datetime.fromisoformat(when.strip().upper().replace("Z", "+00:00"))
        return moment.astimezone(timezone.utc).isoformat(timespec="milliseconds")
    except (ValueError, OverflowError):
        raise BadInput(
            f"--since {when[:40]!r} is no time. Write it like 2h, 7d, 2026-03-01 or "
            "'2026-03-01 14:30'."
        ) from None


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
    since = _moment(args.since) if args.since is not None else ""
    entries, troubles = history.read(flags.own_options(args).state_dir)
    entries = [entry for entry in entries if entry.time >= since]
    if args.format == "json":
        report = {"version": document.VERSION, "entries": list(map(_as_json, entries))}
        print(json.dumps(report, indent=2))
    else:
        _show(entries)
    if troubles:
        LOG.error("nova-mig: %s left out. The first: %s", count(len(troubles), "line"), troubles[0])
    return int(bool(troubles))
