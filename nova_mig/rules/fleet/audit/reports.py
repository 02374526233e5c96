"""What the agents' own reports add to a fleet audit."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import (
    BEAT_SECONDS,
    SILENT_SECONDS,
    VACATED,
    Answer,
    CardProvider,
    CardReport,
    Mark,
)
from nova_mig.model.cloud import Cloud, Node
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.host import Unchecked
from nova_mig.rules.channel import drains, holds, numbers, traits
from nova_mig.rules.fleet.audit.hosts import on_host
from nova_mig.rules.host.join import preconditions

# A report can change for so long after its heartbeat, which is in whole minutes.
_LAST_WRITE_SECONDS = BEAT_SECONDS + 60


@dataclass
class Heard:
    """From one host."""

    cards: dict[PciAddress, CardReport] = field(default_factory=dict)
    unchecked: list[Unchecked] = field(default_factory=list)

    @property
    def marks(self) -> set[Mark]:
        return {mark for report in self.cards.values() for mark in report.marks}


def hear(node: Node, now: float, snapshot_at: float | None = None) -> Heard:
    """Beside a snapshot, each report counts that may be the later, even if its agent is silent."""
    heard, silent = Heard(), []
    for provider in node.card_providers:
        if snapshot_at is not None:
            if not 0 < provider.heard_at <= now + SILENT_SECONDS:
                continue
            if provider.heard_at + _LAST_WRITE_SECONDS < snapshot_at:
                continue
        elif provider.is_silent(now):
            silent.append(provider.heard_at)
            continue
        try:
            heard.cards[provider.card] = traits.decode(provider.traits)
        except ValueError as error:
            reason = f"its report is ignored, since {error}."
            heard.unchecked.append(Unchecked(f"{node.name} {provider.card}", reason))
    if silent:
        minutes = (now - max(silent)) / 60
        cause = f"was last heard {minutes:.0f} minutes ago" if minutes > 0 else "has another clock"
        cause = cause if max(silent) else "has not finished its first report"
        reason = f"its agent {cause}. Check that nova-mig-agent runs there, and the clocks."
        heard.unchecked.append(Unchecked(node.name, reason))
    elif Mark.UNCHECKED in heard.marks:
        reason = f"its agent cannot see or trust everything. Run: {on_host(node.name, 'audit')}"
        heard.unchecked.append(Unchecked(node.name, reason))
    return heard


def check(node: Node, heard: Heard, now: float) -> Iterator[Finding]:
    marks = heard.marks
    if Mark.ERRORS in marks:
        message = "The agent on this host reports errors that it has not repaired."
        yield Finding("host-errors", Severity.ERROR, node.name, message, _audit(node))
    if Mark.KEEP_FREE_UNMET in marks:
        message = "This host's cards can never keep all of its keep_free free."
        yield Finding("keep-free-unmet", Severity.WARNING, node.name, message, _audit(node))
    for address, report in heard.cards.items():
        for each in (each for each in preconditions.ALL if each.code in report.unmet):
            message = f"The agent reports that {address} {each.reason}."
            yield Finding(each.code, each.severity, address, message, _audit(node))
        if Mark.LAYOUT_PENDING in report.marks:
            message = f"{address} has not reached its declared layout."
            yield Finding("layout-pending", Severity.INFO, address, message, _audit(node))
        if Mark.DRAINED in report.marks:
            yield _drained(node, address)
    for provider in node.card_providers:
        if isinstance(why := numbers.wish_of(provider, now), Answer):
            severity = Severity.INFO if why is Answer.EXPIRED else Severity.WARNING
            message = f"A layout was asked for on {provider.card}, but {why.value}."
            fix = "Upgrade nova-mig." if why is Answer.NEWER else "The host's agent removes it."
            yield Finding("wish-ignored", severity, provider.card, message, fix)


def _drained(node: Node, address: PciAddress) -> Finding:
    told = drains.drained(next(p for p in node.card_providers if p.card == address))
    why, fix = f" ({told.reason})" if told and told.reason else "", _audit(node)
    if told and drains.is_by_vacate(told.reason):
        card = () if drains.is_signed(told.reason, VACATED) else ("--gpu", address)
        fix = f"To end that, run: {shlex.join(['nova-mig', 'reopen', node.name, *card, '--yes'])}"
    return Finding("gpu-drained", Severity.INFO, address, f"{address} is drained{why}.", fix)


def _audit(node: Node) -> str:
    return f"For the details, run: {on_host(node.name, 'audit')}"


def check_hostless(cloud: Cloud, clean: str) -> Iterator[tuple[str, Finding]]:
    for host in sorted({provider.host for provider in cloud.hostless_card_providers}):
        message = "Placement has reports of this host's cards, but no longer the host."
        yield host, Finding("report-left", Severity.WARNING, host, message, f"Run: {clean} --yes")


def dead(cloud: Cloud, hours: float) -> list[CardProvider]:
    """The reports of hosts that are gone, or whose agents have been silent for so long."""
    now = cloud.observed_at
    ours = (provider for node in cloud.nodes for provider in node.card_providers)
    old = (
        p
        for p in ours
        if p.is_silent(now) and now - p.heard_at > hours * 3600 and not holds.of(p, now)
    )
    return [*cloud.hostless_card_providers, *old]
