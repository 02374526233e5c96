"""Findings about guests' drivers and licences. One that has no driver yet may just be booting."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.host import Unchecked
from nova_mig.rules.host.join import drivers, guests
from nova_mig.rules.host.join.guests import Tenant
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.join.planned_host import PlannedHost


def check(case: PlannedHost) -> Iterator[Finding]:
    found = []
    for tenant in guests.of(case.view):
        version = tenant.card.hardware.driver_version if tenant.card.hardware else None
        if drivers.supports(version, tenant.driver) is False:
            found.append(_unsupported(tenant, f"the host's {version} does", Severity.WARNING))
        if tenant.licence in ("throttled", "unlicensed"):
            found.append(_unlicensed(tenant))
    return iter(dict.fromkeys(found))


def under_driver(state: HostState, version: str) -> tuple[list[Finding], list[Unchecked]]:
    """The guests that this driver on the host would break, and those of which that is not known."""
    broken, unknown = [], []
    for tenant in guests.of(state.view):
        verdict = drivers.supports(version, tenant.driver)
        if verdict is False:
            broken.append(_unsupported(tenant, f"{version} on the host would", Severity.ERROR))
        elif verdict is None:
            unknown.append(Unchecked(tenant.domain.uuid, _why_unknown(tenant, version)))
    return list(dict.fromkeys(broken)), list(dict.fromkeys(unknown))


def _why_unknown(tenant: Tenant, version: str) -> str:
    if tenant.driver:
        return f"nova-mig does not know whether {version} supports its {tenant.driver}."
    cause = "has shown no driver" if tenant.domain.running else "is stopped"
    return f"it {cause}, so ask its owner which one it has."


def _unsupported(tenant: Tenant, host: str, severity: Severity) -> Finding:
    domain = tenant.domain
    return Finding(
        "guest-driver-unsupported",
        severity,
        domain.uuid,
        f"Server {domain.uuid} ({domain.name}) has the guest driver {tenant.driver}, which {host} "
        "not support. Its GPU can go missing at its next start.",
        "Have its owner install a guest driver of the host's branch, or of the one before.",
        servers=(domain.uuid,),
    )


def _unlicensed(tenant: Tenant) -> Finding:
    domain = tenant.domain
    return Finding(
        "guest-unlicensed",
        Severity.WARNING,
        domain.uuid,
        f"Server {domain.uuid} ({domain.name}) has no vGPU licence, so NVIDIA's driver slows its "
        "GPU down.",
        "Have its owner check the licence token and nvidia-gridd in the guest, and that it reaches "
        "the licence server.",
        servers=(domain.uuid,),
    )
