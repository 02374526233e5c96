"""Findings about other tools on the same host."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.managers import SLICER
from nova_mig.rules.host.join.cards import Readiness
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.words import some


def check(case: PlannedHost) -> Iterator[Finding]:
    host, cards = case.view.host, case.view.cards.values()
    if any(card.state in (Readiness.READY, Readiness.NOT_READY) for card in cards):
        yield from others(host.managers, host.slicing)
    parents = {*host.other_parents, *(c.address for c in cards if c.state is Readiness.FOREIGN)}
    if theirs := sorted(parents - {gpu.address for gpu in host.gpus} - set(host.excluded)):
        yield Finding(
            "mdev-not-managed",
            Severity.INFO,
            theirs[0],
            f"Another vendor's mdev parents are not managed: {some(theirs, 4)}. Their mdevs and "
            "providers are neither checked nor changed.",
            "None is needed.",
        )


def others(units: tuple[str, ...], slicing: bool) -> Iterator[Finding]:
    if makers := [unit for unit in units if unit != SLICER]:
        yield Finding(
            "other-manager",
            Severity.WARNING,
            makers[0],
            f"At each boot {some(makers, 2)} will make mdevs from a list of its own. Those can "
            "take a server's VF or slice, and bring back what nova-mig has removed.",
            "Disable each with systemctl disable, and in the tool that deploys it. Enable "
            "nova-mig-boot in its place.",
        )
    if SLICER in units:
        yield Finding(
            "other-manager",
            Severity.WARNING if slicing else Severity.INFO,
            SLICER,
            f"At each boot {SLICER} applies its own layout, which undoes any re-slice by nova-mig.",
            "Change layouts in its file alone. Or disable it, and set restore_hardware.",
        )
