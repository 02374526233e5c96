"""From an observed cloud, and any snapshots of its hosts, to findings and capacity."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import CardReport, Drained, Mark, SliceHold
from nova_mig.model.cloud import Cloud, Node
from nova_mig.model.finding import Capacity, Finding, Severity
from nova_mig.model.host import Unchecked
from nova_mig.model.labels import VERIFIED
from nova_mig.model.placement import Retired
from nova_mig.rules.channel import drains, holds
from nova_mig.rules.fleet.audit import cards, explain, flavors, hold_flavors, hosts, reports, units
from nova_mig.rules.fleet.audit.cards import FleetCard
from nova_mig.rules.host import describe
from nova_mig.rules.host.assessment import Assessment
from nova_mig.rules.host.config.preview import Preview
from nova_mig.rules.host.join import preconditions
from nova_mig.rules.host.join.preconditions import Precondition
from nova_mig.rules.host.plan import labels
from nova_mig.rules.nova import retirement

_CLOCK_SKEW = 300  # A retired provider's name has the host's time.


@dataclass(frozen=True)
class CardRow:
    host: str
    card: FleetCard
    capacity: tuple[Capacity, ...]
    report: CardReport | None = None  # From the host's agent, or its snapshot.
    drain: Drained | None = None  # An earlier release's agent tells only that there is one.
    holds: tuple[SliceHold, ...] = ()
    in_service: bool = True  # Its host is.

    @property
    def is_drained(self) -> bool:
        return self.report is not None and Mark.DRAINED in self.report.marks

    @property
    def unmet(self) -> list[Precondition]:
        return [
            each for each in preconditions.ALL if self.report and each.code in self.report.unmet
        ]

    @property
    def is_healthy(self) -> bool:
        """Only if its agent has seen it so."""
        is_seen = self.report is not None and Mark.UNCHECKED not in self.report.marks
        return is_seen and bool(self.report and self.report.model) and not self.unmet

    @property
    def free(self) -> Counter[str]:
        """What a server could have now: on offer, backed by a slice, and on a host in service."""
        found = Counter[str]()
        for entry in self.capacity if self.in_service else ():
            most = entry.advertised or 0
            found[entry.resource_class] = min(most, most if entry.real is None else entry.real) - (
                entry.used or 0
            )
        return +found


@dataclass(frozen=True)
class Survey:
    cloud: Cloud
    findings: tuple[tuple[str | None, Finding], ...]  # Each with its host.
    cards: tuple[CardRow, ...]
    unchecked: tuple[Unchecked, ...]
    release: int | None = None  # That of the previews.
    previews: Mapping[str, Preview] = field(default_factory=dict)  # By host.

    @property
    def errors(self) -> int:
        return sum(found.severity is Severity.ERROR for _, found in self.findings)

    def by_host(self) -> dict[str, tuple[Capacity, ...]]:
        rows = defaultdict(list)
        for row in self.cards:
            rows[row.host].append(row)
        return {host: add_up(found) for host, found in rows.items()}


def add_up(rows: Iterable[CardRow]) -> tuple[Capacity, ...]:
    """A class has a real capacity only if every card that offers it was seen."""
    entries = defaultdict(list)
    for row in rows:
        for entry in row.capacity:
            entries[entry.resource_class].append(entry)
    return tuple(
        Capacity(
            name,
            sum(entry.advertised or 0 for entry in found),
            None if any(e.real is None for e in found) else sum(e.real or 0 for e in found),
            sum(entry.used or 0 for entry in found),
        )
        for name, found in sorted(entries.items())
    )


def survey(
    cloud: Cloud,
    snapshots: Mapping[str, Assessment],
    unread: Iterable[Unchecked],
    refresh: int | None,
    clean: str = "nova-mig clean",
) -> Survey:
    findings: list[tuple[str | None, Finding]] = []
    rows: list[CardRow] = []
    unchecked = [*cloud.unchecked, *unread]
    for node in cloud.nodes:
        found, own, unseen = _host(cloud, node, snapshots.get(node.name))
        findings += [(node.name, each) for each in found]
        rows += own
        unchecked += unseen
    findings += hosts.check_allocations(cloud)
    findings += reports.check_hostless(cloud, clean)
    findings += _retired(cloud, snapshots, refresh, clean)
    releases = {name: seen.host.nova.release for name, seen in snapshots.items()}
    findings += [(None, found) for found in flavors.check(cloud, clean, releases, _mapped(rows))]
    findings += [(None, found) for found in hold_flavors.check(cloud, clean)]
    reported = [(row.host, row.report) for row in rows if row.report]
    findings += units.check(cloud, reported)
    order = list(Severity)
    findings.sort(key=lambda item: order.index(item[1].severity))
    unchecked += units.unchecked(cloud, reported)
    return Survey(cloud, tuple(findings), tuple(rows), tuple(unchecked))


def _host(
    cloud: Cloud, node: Node, seen: Assessment | None
) -> tuple[list[Finding], list[CardRow], list[Unchecked]]:
    """Older evidence never outvotes newer. Where the order is not known, both count."""
    own, now = list(cards.of(node)), cloud.observed_at
    heard = reports.hear(node, now, seen.host.observed_at if seen else None)
    described = {**(describe.cards(seen) if seen else {}), **heard.cards}
    found = [*hosts.check(cloud, node, own)] if own else []
    found = [
        f for f in found if f.code != "capacity-unjudged" or not (seen or f.subject in described)
    ]
    rows = [_with_wishes(cloud, node, row) for row in _rows(node, own, described, seen, heard)]
    told = list(reports.check(node, heard, now)) if node.card_providers else []
    unchecked = heard.unchecked
    if seen:
        stands, unseen = _not_overtaken(node, seen, heard)
        # The snapshot has the details of what the report only hints at.
        codes = {f.code for f in stands}
        codes.update("host-errors" for f in stands if f.severity is Severity.ERROR)
        told = [*(f for f in told if f.code not in codes), *stands]
        unchecked = [Unchecked(f"{node.name} {u.subject}", u.reason) for u in unseen] or unchecked
    if all(f.severity is not Severity.ERROR for f in told):
        told += [f for row in rows for f in _unconfirmed(node, row)]
    return [*found, *told], rows, unchecked


def _with_wishes(cloud: Cloud, node: Node, row: CardRow) -> CardRow:
    """With its drain and its hold."""
    provider = next((p for p in node.card_providers if p.card == row.card.address), None)
    drain = drains.drained(provider) if provider and row.is_drained else None
    held = holds.of(provider, cloud.observed_at) if provider else ()
    in_service = explain.in_service(cloud, node)
    if drain or held or not in_service:
        return replace(row, drain=drain, holds=held, in_service=in_service)
    return row


def _not_overtaken(
    node: Node, seen: Assessment, heard: reports.Heard
) -> tuple[list[Finding], list[Unchecked]]:
    """What a snapshot says, less the trouble that the agent has since reported to be over."""
    is_older = bool(heard.cards) and all(
        seen.host.observed_at < provider.heard_at for provider in node.card_providers
    )
    if not is_older or heard.unchecked:
        return list(seen.findings), list(seen.unchecked)
    has_errors = Mark.ERRORS in heard.marks
    over = {each.code for each in preconditions.ALL}
    over -= {code for report in heard.cards.values() for code in report.unmet}
    kept = (f for f in seen.findings if has_errors or f.severity is not Severity.ERROR)
    return [found for found in kept if found.code not in over], []


def _mapped(rows: Iterable[CardRow]) -> set[str]:
    """The classes and profile traits that a re-slice alone would bring on offer."""
    names: set[str] = set()
    for report in filter(None, (row.report for row in rows)):
        profiles: dict[int | None, str] = {p.id: p.name for p in report.profiles}
        for offer in report.offers if Mark.VFIO not in report.marks else ():
            if offer.vfs and offer.profile_id in profiles:
                own = labels.trait("PROFILE", profiles[offer.profile_id])
                names.update(
                    (offer.resource_class, own, labels.trait("CARD", report.model), VERIFIED)
                )
    return names


def _unconfirmed(node: Node, row: CardRow) -> Iterator[Finding]:
    """A report can be minutes older than the offers, so its lack of errors proves too little."""
    surplus = [c for c in row.capacity if c.real is not None and (c.advertised or 0) > c.real]
    if surplus and row.report and Mark.ERRORS not in row.report.marks:
        yield Finding(
            "capacity-unconfirmed",
            Severity.WARNING,
            row.card.address,
            f"Placement offers {surplus[0].advertised} {surplus[0].resource_class} on "
            f"{row.card.address}, but the host has last told of {surplus[0].real}.",
            f"If that stays for a minute, run: {hosts.on_host(node.name, 'audit')}",
        )


def _rows(
    node: Node,
    own: list[FleetCard],
    described: dict[PciAddress, CardReport],
    seen: Assessment | None,
    heard: reports.Heard,
) -> Iterator[CardRow]:
    found: dict[PciAddress, FleetCard] = {}
    for card in own:  # A card that has lost its mdevs may have providers of both kinds.
        earlier = found[card.address].providers if card.address in found else ()
        found[card.address] = (
            FleetCard(card.address, (*earlier, *card.providers)) if earlier else card
        )
    for address in described:
        found.setdefault(address, FleetCard(address, ()))
    for address, card in sorted(found.items()):
        advertised, used = card.figures()
        report = described.get(address)
        counted = seen.card_capacity.get(address, ()) if seen else ()
        if counted and report and Mark.VFIO in report.marks and not card.providers:
            yield CardRow(node.name, card, counted, report)  # Nova counts these by itself.
            continue
        real: dict[str, int | None] = dict(report.real) if report else {}
        if seen and address not in heard.cards:
            real = {entry.resource_class: entry.real for entry in counted}
        names = sorted({*advertised, *(name for name, number in real.items() if number)})
        capacity = tuple(Capacity(n, advertised[n], real.get(n), used[n]) for n in names)
        yield CardRow(node.name, card, capacity, report)


def host_of(retired: Retired) -> str:
    *_, rest = retired.name.split(":", 3 if retired.kept_until else 2)
    return rest.removesuffix(f"_{retired.vf.libvirt_name}")


def is_past_its_wait(
    cloud: Cloud, retired: Retired, snapshots: Mapping[str, Assessment], refresh: int | None
) -> bool:
    """Safety rule 4, from afar. Only the host knows its wait, which refresh can only lengthen."""
    host, due = host_of(retired), retired.kept_until
    if retired.consumers:
        return False
    if seen := snapshots.get(host):
        own = retirement.deletable_at(seen.host.nova, retired)
        due = own and max(own, due or 0)
    elif cloud.whole and not any(node.name.startswith(host) for node in cloud.nodes):
        due = retired.retired_at  # No nova-compute is left to remember it.
    elif due and refresh is not None:
        due = max(due, retired.retired_at + 2 * refresh) if refresh else None
    return due is not None and due + _CLOCK_SKEW <= cloud.observed_at


def _retired(
    cloud: Cloud, snapshots: Mapping[str, Assessment], refresh: int | None, clean: str
) -> Iterator[tuple[str, Finding]]:
    for retired in cloud.retired:
        if retired.consumers or is_past_its_wait(cloud, retired, snapshots, refresh):
            held = ", ".join(retired.consumers)
            yield (
                host_of(retired),
                Finding(
                    "retired-left",
                    Severity.WARNING,
                    retired.vf,
                    f"The retired provider of {retired.vf} is still there"
                    + (f", held by {held}." if held else ", so no agent is deleting it."),
                    f"Move or delete {held}." if held else f"Run: {clean} --yes",
                    servers=retired.consumers,
                ),
            )
