"""What nova-mig clean deletes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nova_mig.errors import BadInput
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Cloud
from nova_mig.model.fleet_plan import (
    DeleteClass,
    DeleteFlavor,
    DeleteProvider,
    FleetPlan,
    FleetStep,
    Request,
)
from nova_mig.model.placement import Retired
from nova_mig.rules.channel.holds import KEY_TRAITS
from nova_mig.rules.fleet.audit import hold_flavors, reports, survey
from nova_mig.rules.host.assessment import Assessment
from nova_mig.systems.openstack.provider_names import card_provider_name, retired_aggregate


def read(observer: FleetObserver, classes: Sequence[str]) -> Cloud:
    """For classes, also all that could offer one or ask for one."""
    cloud = observer.all_trees(lone_roots=bool(classes))
    if not classes:
        # Only a cloud that has had a hold for a project needs Nova here.
        has_had = KEY_TRAITS[0] in observer.placement.custom_traits()
        return replace(cloud, flavors=observer.compute.flavors()) if has_had else cloud
    known = observer.placement.classes()
    for name in classes:
        if name not in known or not name.startswith("CUSTOM_"):
            raise BadInput(f"Placement has no custom class {name}. Check the name.")
    return replace(cloud, flavors=observer.compute.flavors(), servers=observer.compute.servers())


def _ours(observer: FleetObserver, due: Iterable[Retired]) -> Iterable[Retired]:
    """Anyone can take such a name, but only the host that retired it adds its aggregate."""
    for retired in due:
        marker = retired_aggregate(survey.host_of(retired))
        if observer.placement.providers(uuid=retired.uuid, member_of=marker):
            yield retired


def plan(
    observer: FleetObserver,
    cloud: Cloud,
    snapshots: Mapping[str, Assessment],
    refresh: int | None,
    hours: float,
    classes: Sequence[str],
) -> FleetPlan:
    due = (r for r in cloud.retired if survey.is_past_its_wait(cloud, r, snapshots, refresh))
    steps: list[FleetStep] = [DeleteProvider(r.name, r.uuid, False) for r in _ours(observer, due)]
    for dead in reports.dead(cloud, hours):
        steps.append(DeleteProvider(card_provider_name(dead.host, dead.card), dead.uuid, True))
    steps += (DeleteFlavor(flavor.id) for flavor in hold_flavors.ended(cloud, cloud.flavors or ()))
    steps += map(DeleteClass, dict.fromkeys(classes))
    return FleetPlan(Request("clean"), tuple(steps))
