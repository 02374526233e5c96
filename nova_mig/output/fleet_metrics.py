"""A fleet audit as metrics. Their names and labels are kept from release to release."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from nova_mig.output.prometheus import Textfile
from nova_mig.rules.fleet.audit.survey import Survey
from nova_mig.rules.fleet.plan.availability import Room, totals
from nova_mig.rules.host.join import preconditions


def render(result: Survey, rooms: Sequence[Room]) -> str:
    file, cloud = Textfile("nova_mig_fleet_"), result.cloud
    file.figure("timestamp_seconds", "When the cloud was read.", cloud.observed_at)
    file.figure("unchecked", "Systems and hosts that were not seen.", len(result.unchecked))
    found = Counter((f.code, f.severity.value) for _, f in result.findings)
    file.figures("findings", "Open findings.", ("code", "severity"), found.items())
    silent = (
        ((node.name,), any(p.is_silent(cloud.observed_at) for p in node.card_providers))
        for node in cloud.nodes
        if node.card_providers
    )
    file.figures("agent_silent", "1 if a host's agent is no longer heard.", ("host",), silent)
    room = (((f.name, str(f.is_public).lower()), n) for f, n in totals(rooms).items())
    file.figures("flavor_room", "Servers that would build.", ("flavor", "public"), room)
    _capacity(file, result)
    _cards(file, result)
    return str(file)


def _capacity(file: Textfile, result: Survey) -> None:
    free: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in result.cards:
        free[row.host].update(row.free)
    entries = [(host, entry) for host, own in result.by_host().items() for entry in own]
    for name, text in (
        ("advertised", "Servers that Placement offers room for."),
        ("real", "Servers that the slices can serve."),
        ("used", "Allocations in Placement."),
    ):
        rows = (((host, entry.resource_class), getattr(entry, name)) for host, entry in entries)
        file.figures(f"capacity_{name}", text, ("host", "class"), rows)
    rows = (((host, e.resource_class), free[host][e.resource_class]) for host, e in entries)
    file.figures("capacity_free", "Slices that a server could have now.", ("host", "class"), rows)


def _cards(file: Textfile, result: Survey) -> None:
    rows = [((row.host, row.card.address), row) for row in result.cards if row.report]
    labels = ("host", "gpu")
    told = ((key, row.report) for key, row in rows if row.report)
    info = (((*key, report.model, ".".join(map(str, report.driver))), 1) for key, report in told)
    file.figures("gpu_info", "1 for each card that reports.", (*labels, "model", "driver"), info)
    sick = ((key, preconditions.SICK in row.unmet) for key, row in rows)
    file.figures("gpu_sick", "1 for a card that is sick.", labels, sick)
    drained = ((key, row.is_drained) for key, row in rows)
    file.figures("gpu_drained", "1 for a card that is drained.", labels, drained)
    since = (((*key, row.drain.reason), row.drain.since) for key, row in rows if row.drain)
    file.figures("drain_start_timestamp_seconds", "When it began.", (*labels, "reason"), since)
    holds = [((*key, hold.name, hold.reason), hold) for key, row in rows for hold in row.holds]
    ends = ((key, hold.until) for key, hold in holds)
    file.figures("hold_end_timestamp_seconds", "When it ends.", (*labels, "id", "reason"), ends)
    sizes = ((key, len(hold.slices)) for key, hold in holds)
    file.figures("hold_slices", "The slices that it covers.", (*labels, "id", "reason"), sizes)
