"""Layouts, generated configuration and previews, as text and as JSON."""

from collections.abc import Sequence

from rich.console import Console

from nova_mig.model.intents import Drain
from nova_mig.model.layout import Layout
from nova_mig.output import document, status
from nova_mig.output import text as report
from nova_mig.output.document import Document
from nova_mig.output.terminal import paragraph, table, text
from nova_mig.rules.host.config.preview import Preview
from nova_mig.rules.host.join.busy_slices import CardLayout
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.slices import notation, solver


def card_json(card: Card, layout: CardLayout, drain: Drain | None) -> Document:
    return {
        "address": card.address,
        "name": card.hardware.name if card.hardware else None,
        "layout": notation.spell(layout.now),
        "drained": drain is not None,
        "drain_reason": (drain.reason or None) if drain else None,
        "drained_toward": notation.spell(drain.toward)
        if drain and drain.toward is not None
        else None,
        "slices": [
            {**p.fields, "busy": p in layout.busy, "servers": layout.holders.get(p, ())}
            for p in solver.ordered(layout.now)
        ],
    }


def show(out: Console, card: Card, layout: CardLayout, drain: Drain | None) -> None:
    assert card.hardware
    state = (", drained" if drain else "") + ("" if card.hardware.mig else ", not in MIG mode")
    state += " until it is free or reset" if card.hardware.mig_pending else ""
    paragraph(out, f"GPU {card.address}  {card.hardware.name}{state}", style="bold")
    if card.hardware.mig:
        out.print(status.bar(card.hardware))
        paragraph(out, notation.spell(layout.now), "Layout: ")
    if drain and drain.reason:
        paragraph(out, drain.reason, "Reason: ")
    if drain and drain.toward is not None:
        paragraph(out, notation.spell(drain.toward), "Drained toward: ")
    sure = {piece.place for piece in card.hardware.slices if piece.mdev}
    for place in solver.ordered(layout.busy):
        who = ", ".join(layout.holders[place]) or "a guest or tool outside libvirt"
        paragraph(out, f"{place} {'is' if place in sure else 'may be'} held by {who}", "  ")
    out.print()


def options(out: Console, card: Card, layout: CardLayout, found: Sequence[Layout]) -> None:
    kept = f", around {notation.spell(layout.busy)}" if layout.busy else ""
    paragraph(out, f"GPU {card.address} can become{kept}:", style="bold")
    if not found:
        paragraph(out, "Nothing that Nova can offer fits. --all adds the other layouts.", "  ")
    for option in found:
        paragraph(out, notation.spell(option) + ("  (now)" if option == layout.now else ""), "  ")
    out.print()


def forecast_json(seen: Preview) -> list[Document]:
    return [
        {"class": c.resource_class, "before": c.before, "after": c.after, "repaired": c.repaired}
        for c in seen.capacity
    ]


def preview_json(seen: Preview) -> Document:
    def side(value: tuple[str, str] | None) -> Document | None:
        return {"type": value[0], "class": value[1]} if value else None

    return {
        **document.audit(seen.result),
        "findings": [document.finding(seen.result.host.name, found) for found in seen.findings],
        "starts": seen.starts,
        "release": seen.result.host.nova.release,
        "changes": [
            {"vf": c.vf, "before": side(c.before), "after": side(c.after), "servers": c.servers}
            for c in seen.changes
        ],
        "providers": {"created": seen.created, "deleted": seen.deleted, "orphaned": seen.orphaned},
        "forecast": forecast_json(seen),
        "renames": seen.renames,
    }


def preview(out: Console, seen: Preview, verdict: str) -> None:
    grouped: dict[tuple[str, str], list[str]] = {}
    for change in seen.changes:
        before, after = (" ".join(side or ["unmapped"]) for side in (change.before, change.after))
        grouped.setdefault((before, after), []).append(
            change.vf + (" (in use)" if change.servers else "")
        )
    sections = {f"From {before} to {after}:": vfs for (before, after), vfs in grouped.items()}
    sections["Nova creates providers for:"] = list(seen.created)
    sections["Nova deletes, with their traits and aggregates, those of:"] = list(seen.deleted)
    sections["Left for nova-mig to retire are those of:"] = list(seen.orphaned)
    for title, vfs in sections.items():
        if vfs:
            paragraph(out, title, style="bold")
            paragraph(out, ", ".join(vfs), "  ")
    if any(sections.values()):
        out.print()
    if seen.capacity:
        rows = [
            [
                text(c.resource_class),
                *(text(report.figure(n)) for n in (c.before, c.after, c.repaired)),
            ]
            for c in seen.capacity
        ]
        table(out, ["CLASS", "NOW", "AFTER THE RESTART", "AFTER APPLY"], rows, numbers=True)
        out.print()
    report.findings(out, seen.findings)
    for steps in seen.renames:
        paragraph(out, "To rename the class safely:", style="bold")
        for number, step in enumerate(steps, 1):
            paragraph(out, step, f"{number:3}. ")
        out.print()
    paragraph(out, verdict, style="bold")
