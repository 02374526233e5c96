"""Reading a project's quota."""

from nova_mig.conf import shares
from nova_mig.errors import Unavailable
from nova_mig.fleet.observe import FleetObserver
from nova_mig.rules.fleet.audit.quota import OPEN, UNLIMITED
from nova_mig.systems.openstack.cloud_api import CloudApi
from nova_mig.systems.openstack.identity import FILTERED, Identity

_LEGACY = {
    "servers": ("maxTotalInstances", "totalInstancesUsed"),
    "VCPU": ("maxTotalCores", "totalCoresUsed"),
    "MEMORY_MB": ("maxTotalRAMSize", "totalRAMUsed"),
}


def spell(value: int | None) -> str:
    return "none" if value is None else "unlimited" if value in (UNLIMITED, OPEN) else str(value)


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
