"""Findings about drains and unfinished re-slices."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.rules.case import Case
from nova_mig.rules.layouts import notation


def check(case: Case) -> Iterator[Finding]:
    intents = case.view.host.intents
    for drain in intents.drains if intents else ():
        vfs = [vf for vf in case.view.vfs.values() if vf.card.address == drain.card and vf.busy]
        servers = tuple(sorted({server for vf in vfs for server in vf.servers}))
        state = f"These remain: {', '.join(servers)}." if servers else "No server remains on it."
        yield Finding(
            "gpu-drained",
            Severity.INFO,
            drain.card,
            f"{drain.card} is drained. {'A guest remains.' if vfs and not servers else state}",
            f"nova-mig undrain {drain.card} brings back {notation.spell(drain.layout)}.",
            servers=servers,
        )
    for asked in intents.reslices if intents else ():
        yield Finding(
            "layout-unfinished",
            Severity.INFO,
            asked.card,
            f"{asked.card} is on its way to {notation.spell(asked.goal)}.",
            "nova-mig apply, or the agent, finishes that.",
            automatic=True,
        )
