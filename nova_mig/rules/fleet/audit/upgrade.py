"""What each host would do under another release of Nova or another driver, by its snapshot."""

from collections.abc import Mapping
from dataclasses import replace

from nova_mig.model.finding import Severity
from nova_mig.model.host import Unchecked
from nova_mig.rules.fleet.audit.survey import Survey
from nova_mig.rules.host.assessment import Assessment
from nova_mig.rules.host.checks import guests
from nova_mig.rules.host.config import preview


def _without_snapshots(result: Survey, snapshots: Mapping[str, Assessment]) -> Survey:
    lacking = {row.host for row in result.cards} - {
        *snapshots,
        *(u.subject for u in result.unchecked),
    }
    unchecked = (
        Unchecked(h, "it has no snapshot to judge the upgrade by.") for h in sorted(lacking)
    )
    return replace(result, unchecked=(*result.unchecked, *unchecked))


def foretell_driver(result: Survey, snapshots: Mapping[str, Assessment], version: str) -> Survey:
    """Adds the guests that this driver on their hosts would break."""
    result = _without_snapshots(result, snapshots)
    for name, seen in sorted(snapshots.items(), reverse=True):
        broken, unknown = guests.under_driver(seen, version)
        result = replace(
            result,
            findings=(*((name, found) for found in broken), *result.findings),
            unchecked=(
                *result.unchecked,
                *(Unchecked(f"{name} {u.subject}", u.reason) for u in unknown),
            ),
        )
    return result


def foretell(result: Survey, snapshots: Mapping[str, Assessment], release: int) -> Survey:
    """Adds the findings that only that release would have."""
    previews = {
        name: preview.preview(seen.host, seen.host.nova, release)
        for name, seen in sorted(snapshots.items())
    }
    result = _without_snapshots(result, snapshots)
    known = {(host, f.code, f.subject, f.severity) for host, f in result.findings}
    findings = [
        *result.findings,
        *(
            (host, replace(found, message=f"Under Nova {release}: {found.message}"))
            for host, seen in previews.items()
            for found in seen.findings
            if (host, found.code, found.subject, found.severity) not in known
        ),
    ]
    findings.sort(key=lambda item: list(Severity).index(item[1].severity))
    return replace(result, findings=tuple(findings), release=release, previews=previews)
