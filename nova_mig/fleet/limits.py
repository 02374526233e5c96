"""Reading a project's quota, and writing unified limits."""

from collections.abc import Sequence

from nova_mig.conf import shares
from nova_mig.errors import Unavailable
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Limits
from nova_mig.rules.fleet.audit.quota import UNLIMITED, Write
from nova_mig.systems.openstack.cloud_api import CloudApi
from nova_mig.systems.openstack.identity import FILTERED, Identity

_LEGACY = {
    "servers": ("maxTotalInstances", "totalInstancesUsed"),
    "VCPU": ("maxTotalCores", "totalCoresUsed"),
    "MEMORY_MB": ("maxTotalRAMSize", "totalRAMUsed"),
}


def spell(value: int | None) -> str:
    return "none" if value is None else "unlimited" if value == UNLIMITED else str(value)


def of_project(
    name: str | None, api: CloudApi, observer: FleetObserver
) -> dict[str, tuple[int, int]]:
    """For each resource, its limit and its use. With no name, those of the token's project."""
    identity, own = Identity(api), getattr(api.access(), "project_id", None)
    project = shares.project_id(identity.projects(), name, "--project") if name else own
    if project is None:
        raise Unavailable("the token has no project. Name one with --project.")
    limits, used = identity.limits(), observer.placement.usages(project)
    if not limits.complete and project != own:
        raise Unavailable(FILTERED)
    absolute = observer.compute.limits(project)
    found = {name: (absolute[most], absolute[taken]) for name, (most, taken) in _LEGACY.items()}
    for resource_class in limits.registered:
        found[resource_class] = (
            limits.of(project, resource_class) or 0,
            used.get(resource_class, 0),
        )
    return found


def carry_out(identity: Identity, before: Limits, due: Sequence[Write]) -> dict[Write, str]:
    """Makes the writes and reads them back. Returns what went wrong with each that failed."""
    errors: dict[Write, str] = {}
    for write in due:
        try:
            if write.project is None:
                identity.register(write.resource_class, write.after)
            else:
                row = before.overrides.get((write.project, write.resource_class))
                identity.set_limit(write.project, write.resource_class, write.after, row and row[0])
        except Unavailable as error:
            errors[write] = str(error)
    now = identity.limits() if due else before
    for write in due:
        found = now.of(write.project or "", write.resource_class)
        if found != write.after:
            errors.setdefault(write, f"Keystone accepted it, but shows {spell(found)}.")
    return errors
