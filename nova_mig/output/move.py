"""The preview of a move from mdevs, as text and as JSON."""

import shlex
from collections import Counter

from rich.console import Console

from nova_mig.output import document, generated
from nova_mig.output.document import Document
from nova_mig.output.terminal import paragraph, table, text, verbatim
from nova_mig.rules.host.config.move import CardMove, VfioSwitch
from nova_mig.rules.nova import pci
from nova_mig.rules.slices import notation
from nova_mig.rules.words import count


def _after(card: CardMove) -> dict[str, int]:
    return {card.lines.resource_class: len(card.lines.vf_types)} if card.lines else {}


def _quota(move: VfioSwitch) -> list[tuple[str, int, int]]:
    """What each class has on this host, before and after."""
    before = sum((Counter(card.before) for card in move.cards), Counter[str]())
    after = sum((Counter(_after(card)) for card in move.cards), Counter[str]())
    return [(name, before[name], after[name]) for name in sorted({*before, *after})]


def _commands(move: VfioSwitch) -> dict[str, list[str]]:
    before = [f"nova-mig drain {c.card} --reason 'move to VFIO'" for c in move.cards]
    before += [f"openstack server migrate --wait {shlex.quote(name)}" for name in move.servers]
    before += [f"openstack server migration confirm {shlex.quote(name)}" for name in move.servers]
    after = []
    for card in move.cards:
        if card.lost and card.fullest:
            after.append(f"nova-mig layout set {card.card} {card.fullest} --drain")
        else:
            after.append(f"nova-mig undrain {card.card}")
    if any(card.lines and not card.fullest for card in move.cards):  # It is time-sliced.
        after.append("nova-mig config generate --nova-mig-conf >>/etc/nova-mig/nova-mig.conf")
        after.append("nova-mig apply")
    lines = [card.lines for card in move.cards if card.lines]
    return {
        "before": before,
        "after": [*after, "nova-mig config generate"],
        "cloud": [*generated.alias_flavors(lines), "nova-mig quota sync --dry-run"],
    }


def as_json(move: VfioSwitch) -> Document:
    return {
        "version": document.VERSION,
        "gpus": [
            {
                "address": card.card,
                "servers": card.servers,
                "lost_slices": [place.fields for place in sorted(card.lost)],
                "before": card.before,
                "after": _after(card),
                "alias": card.lines.alias.name if card.lines else None,
            }
            for card in move.cards
        ],
        "staying": move.staying,
        "obstacles": move.obstacles,
        "commands": _commands(move) if move.cards else {},
    }


def _card(out: Console, card: CardMove) -> None:
    paragraph(out, f"GPU {card.card}  {card.model}", style="bold")
    paragraph(out, ", ".join(card.servers) or "none", "  Servers that must leave: ")
    lost = notation.spell(card.lost)
    if card.lost and card.fullest:
        lost += f", since Nova offers one type on a card. {card.fullest} would fill it."
    paragraph(out, lost, "  Slices that are lost: ")
    old = ", ".join(f"resources:{name}=1" for name in card.before)
    paragraph(out, old or "none can boot", "  Flavors now: ")
    new = f"pci_passthrough:alias={card.lines.alias.name}:1" if card.lines else "none can boot"
    paragraph(out, new, "  Flavors after: ")
    out.print()


def page(out: Console, move: VfioSwitch) -> None:
    for card in move.cards:
        _card(out, card)
    for address in move.staying:
        paragraph(out, f"GPU {address} has no SR-IOV, so it keeps its mdevs and its mapping.")
    if not move.cards:
        paragraph(out, "No card of this host has mdevs to lose.", style="bold")
        return
    rows = [[text(str(cell)) for cell in row] for row in _quota(move)]
    table(out, ["CLASS", "NOW", "AFTER, WITH THESE SLICES"], rows, numbers=True)
    paragraph(
        out,
        "Quotas go by class, so give each project a share of the new ones in quota.conf. Nova "
        f"enforces those only from release {pci.LIMITS_ALIASES}.",
    )
    titles = {
        "before": "Before the upgrade:",
        "after": "After it. Put the last one's output in nova.conf, in place of [devices] and the "
        "[mdev_*] groups, and restart nova-compute:",
        "cloud": "Once nova-api has the aliases:",
    }
    for stage, commands in _commands(move).items():
        out.print()
        paragraph(out, titles[stage], style="bold")
        verbatim(out, "\n".join(f"  {command}" for command in commands))
    out.print()
    waits = [f"{count(len(move.servers), 'server')} must leave first."] if move.servers else []
    verdict = " ".join([*move.obstacles, *waits]) or "No server is in the way."
    paragraph(out, verdict, style="bold")
