"""The status page: each card as a bar of its slices, and a row for each VF that matters."""

from rich.console import Console
from rich.text import Text

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.gpu import NvmlInfo
from nova_mig.output import text as report
from nova_mig.output.terminal import paragraph, table, text
from nova_mig.rules.host.assessment import Assessment
from nova_mig.rules.host.join import guests
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.state import VfState
from nova_mig.rules.words import count

_BAR_WIDTH = 76
_SHORT = 8  # Characters of a UUID; the JSON has them whole.
_COLUMNS = ("VF", "TYPE", "CLASS", "MDEV", "SERVER", "PROVIDER")
# The column in which a finding's account first departs from those to its left.
_MARKS = {
    "gpu-not-ready": "VF",
    "class-conflict": "CLASS",
    "mdev-stale": "MDEV",
    "mdev-conflict": "MDEV",
    "mdev-missing": "MDEV",
    "mdev-surplus": "MDEV",
    "mdev-unlisted": "MDEV",
    "mdev-removing": "MDEV",
    "definition-stale": "MDEV",
    "vgpu-stale": "MDEV",
    "vgpu-conflict": "MDEV",
    "vgpu-missing": "MDEV",
    "vf-without-vgpu": "MDEV",
    "vf-managed": "CLASS",
    "double-booked": "VF",
    "device-spec-removed": "CLASS",
    "mdev-unallocated": "SERVER",
    "vf-unallocated": "SERVER",
    "server-without-gpu": "SERVER",
}


def matters(vf: VfState) -> bool:
    passed = not vf.has_mdevs and (vf.passthrough or vf.former or vf.domains)
    return bool(vf.mdevs or vf.provider or passed or (vf.type and vf.can_hold))


def first_mismatch(result: Assessment, vf: VfState) -> Finding | None:
    found = [f for f in result.findings if vf.address in f.vfs and f.severity is not Severity.INFO]
    return min(found, key=lambda f: _COLUMNS.index(_MARKS.get(f.code, "PROVIDER")), default=None)


def bar(hardware: NvmlInfo) -> Text:
    unit = _BAR_WIDTH // max(1, hardware.memory_units)
    line, position = Text(), 0
    for piece in hardware.slices:
        room = piece.size * unit - 2
        label = text(piece.profile).plain[:room].center(room, "#" if piece.mdev else " ")
        line.append("." * (piece.start - position) * unit, "dim")
        line.append(f"[{label}]", "green" if piece.mdev else "cyan")
        position = piece.start + piece.size
    return line.append("." * (hardware.memory_units - position) * unit, "dim")


def _mdev_cell(vf: VfState, mismatch: Finding | None) -> str:
    if mismatch and mismatch.code in ("mdev-missing", "vgpu-missing"):
        return "missing"
    if len(vf.actives) > 1:
        return f"{len(vf.actives)}-mdevs"
    if vf.active and not vf.has_mdevs:
        return vf.active.type
    if vf.active:
        return vf.active.uuid[:_SHORT] if vf.active.type == vf.type else vf.active.type
    return "inactive" if vf.mdevs else "-"


def _provider_cell(result: Assessment, vf: VfState) -> str:
    provider = vf.provider
    if vf.former:
        return "former"
    if not vf.has_mdevs and vf.passthrough:
        return "card's" if vf.card.address in result.view.pci_providers else "PCI"
    if provider is None:
        return "-" if result.host.tree else "?"
    if provider.allocated:
        return "used"
    if not provider.capacity:
        return "fenced" if provider.fenced else "empty"
    if result.view.mapping.types and not vf.excluded and not (vf.type and vf.right_class):
        return "other class" if vf.type else "orphan"
    return "free" if provider.capacity == 1 else f"{provider.capacity} free"


def _row(result: Assessment, vf: VfState) -> list[Text]:
    mismatch = first_mismatch(result, vf)
    unknown = "?" if result.doubt and not result.view.mapping.types else "-"
    servers = (
        ",".join(server[:_SHORT] for server in vf.servers) if vf.domains or vf.provider else ""
    )
    servers = f"{len(vf.servers)}-servers" if len(vf.servers) > 2 and vf.is_card else servers
    values = (
        vf.address,
        vf.type or unknown,
        vf.resource_class if vf.is_offered else unknown,
        _mdev_cell(vf, mismatch),
        servers or ("?" if result.host.domains is None else "-"),
        _provider_cell(result, vf),
    )
    marked = _MARKS.get(mismatch.code, "PROVIDER") if mismatch else None
    style = report.STYLES[mismatch.severity] if mismatch else ""
    return [
        text(f"!{value}", style) if column == marked else text(value)
        for column, value in zip(_COLUMNS, values, strict=True)
    ]


def _card(out: Console, result: Assessment, card: Card) -> None:
    hardware, vfs = card.hardware, result.view.on(card)
    facts = [hardware.name] if hardware else []
    if hardware and hardware.mig:
        facts.append(count(len(hardware.slices), "slice"))
    elif result.view.is_time_sliced(card):
        facts.append("time-sliced")
    if not card.has_mdevs:
        facts.append("vendor-specific VFIO")
    quiet = card.state is Readiness.READY or (card.state is Readiness.UNMAPPED and result.doubt)
    if not quiet:
        subject = "it " if card.state is Readiness.NOT_READY else ""
        facts.append(f"{card.state.value}: {subject}{card.reason}")
    if card.closed:
        facts.append(f"off offer: it {card.closed}")
    paragraph(out, f"GPU {card.address}  {', '.join(facts)}", style="bold")
    if hardware and hardware.mig:
        out.print(bar(hardware))
    if rows := [_row(result, vf) for vf in vfs if matters(vf)]:
        table(
            out,
            ["VGPU" if not card.has_mdevs and name == "MDEV" else name for name in _COLUMNS],
            rows,
        )
    if idle := [vf for vf in vfs if not matters(vf) and vf.available is not None]:
        span = " to ".join(dict.fromkeys((idle[0].address, idle[-1].address)))
        paragraph(out, f"{count(len(idle), 'empty VF')} from {span} not shown", style="dim")
    if told := [tenant for tenant in guests.on(result.view, card) if tenant.guest]:
        table(
            out,
            ["SERVER", "GUEST DRIVER", "LICENCE"],
            [
                [text(t.domain.uuid[:_SHORT]), text(t.driver or "none yet"), text(t.licence or "-")]
                for t in told
            ],
        )
    out.print()


def page(out: Console, result: Assessment) -> None:
    for card in result.view.cards.values():
        _card(out, result, card)
    report.capacity(out, result.capacity)
    if result.view.cards:
        legend = "# a running guest   . unsliced   ! first mismatch; nova-mig audit explains it"
        out.print(Text(legend, "dim"))
    else:
        out.print("The host has no NVIDIA card.")
    report.verdict(out, result)
