"""Findings, plans and capacity for people."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from nova_mig.model.finding import Capacity, Finding, Severity
from nova_mig.model.host import Unchecked
from nova_mig.model.step import Action, Step
from nova_mig.output.terminal import paragraph, table, text
from nova_mig.rules.host.assessment import Assessment
from nova_mig.rules.words import count, some

STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "yellow", Severity.INFO: "cyan"}


def findings(out: Console, found: Sequence[Finding]) -> None:
    """Notes that differ only in their subject are written once."""
    groups: dict[object, list[Finding]] = {}
    for item in found:
        note = item.severity is Severity.INFO
        key = (item.message.replace(item.subject, ""), item.fix) if note else item
        groups.setdefault(key, []).append(item)
    for item, *alike in groups.values():
        label = text(f"{item.severity.value} {item.code}", STYLES[item.severity])
        out.print(Text(" ").join([label, text(item.subject)]))
        paragraph(out, item.message, "  ")
        if alike:
            paragraph(out, ", ".join(other.subject for other in alike), "  Also: ")
        paragraph(out, item.fix, "  Fix: ")
    if found:
        out.print()


def figure(value: int | None) -> str:
    return "?" if value is None else str(value)


def capacity(
    out: Console, now: Sequence[Capacity], before: Sequence[Capacity] | None = None
) -> None:
    current = {entry.resource_class: entry for entry in now}
    earlier = {entry.resource_class: entry for entry in before or ()}
    rows = []
    for name in sorted({*current, *earlier}):
        entry = current.get(name, Capacity(name, 0, 0, 0))
        over = entry.real is not None and (entry.advertised or 0) > entry.real
        was = [text(figure(earlier[name].advertised if name in earlier else 0))]
        rows.append(
            [
                text(name),
                *(was if before is not None else []),
                text(figure(entry.advertised), STYLES[Severity.ERROR] if over else ""),
                text(figure(entry.real)),
                text(figure(entry.used)),
            ]
        )
    offered = ["ADVERTISED"] if before is None else ["ADVERTISED BEFORE", "AFTER"]
    if rows:
        table(out, ["CLASS", *offered, "REAL", "USED"], rows, numbers=True)
        out.print()


def state(found: Iterable[Finding], unchecked: Sequence[Unchecked], most: int) -> str:
    """Never calls clean what was not seen whole. It names up to most of the unchecked."""
    tally = Counter(item.severity for item in found)
    parts = [
        count(tally[severity], noun)
        for severity, noun in zip(Severity, ("error", "warning", "note"), strict=True)
        if tally[severity]
    ]
    if unchecked:
        parts.insert(0, "NOT CHECKED: " + some([entry.subject for entry in unchecked], most))
    elif not tally[Severity.ERROR] and not tally[Severity.WARNING]:
        parts.insert(0, "clean")
    return "; ".join(parts)


def verdict(out: Console, result: Assessment) -> None:
    summary = state(result.findings, result.unchecked, len(result.unchecked))
    line = f"{result.host.name}: {summary}."
    if mended := sum(item.automatic for item in result.errors):
        line += f" nova-mig apply acts on {count(mended, 'error')}."
    paragraph(out, line, style="bold")


def audit(out: Console, result: Assessment) -> None:
    findings(out, result.findings)
    capacity(out, result.capacity)
    verdict(out, result)


def _step(out: Console, number: int, step: Step) -> None:
    paragraph(out, str(step), f"{number:3}. ")
    if uuid := step.record.mdev:
        paragraph(out, f"UUID {uuid}", "     ", "dim")
    fate = (
        "will be lost" if step.action is Action.RETIRE else "go with it, until it has a slice again"
    )
    for name, lost in (("traits", step.lost_traits), ("aggregates", step.lost_aggregates)):
        if lost:
            paragraph(out, f"Its {name} {fate}: {', '.join(lost)}", "     ", "yellow")


def _steps(out: Console, steps: Sequence[Step]) -> None:
    for number, step in enumerate(steps, 1):
        _step(out, number, step)
    if steps:
        out.print()


def plan(out: Console, result: Assessment, layout_steps: Sequence[Step] = ()) -> None:
    _steps(out, result.steps)
    if layout_steps:
        paragraph(out, "For declared layouts and keep_free, the agent would do this next:")
        _steps(out, layout_steps)
    blocker = result.doubt.value if result.doubt else None
    manual = [
        f for f in result.findings if f.code == blocker or (f in result.errors and not f.automatic)
    ]
    if manual:
        out.print("nova-mig apply leaves these to you:")
        findings(out, manual)
    partial = " Not everything could be checked." if result.unchecked else ""
    more = f", and {len(layout_steps)} by the agent for layouts" if layout_steps else ""
    summary = f"{count(len(result.steps), 'step')} planned{more}. Nothing was changed.{partial}"
    paragraph(out, f"{result.host.name}: {summary}", style="bold")


def applied(out: Console, before: Assessment, after: Assessment, taken: int) -> None:
    findings(out, after.findings)
    capacity(out, after.capacity, before.capacity)
    left = f", and {len(after.steps)} still to take" if after.steps else ""
    out.print(f"{count(taken, 'step')} taken{left}.")
    verdict(out, after)
