"""What nova-mig clean may delete."""

from collections.abc import Iterable, Sequence

from nova_mig.errors import BadInput, Refused
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.channel import CardProvider
from nova_mig.model.cloud import Cloud
from nova_mig.model.placement import Retired
from nova_mig.rules.fleet.audit import flavors, specs, survey
from nova_mig.systems.openstack.provider_names import retired_aggregate


def ours(observer: FleetObserver, due: Iterable[Retired]) -> list[Retired]:
    """Anyone can take such a name, but only the host that retired it adds its aggregate."""
    return [
        retired
        for retired in due
        if retired_aggregate(survey.host_of(retired)) in observer.placement.aggregates(retired.uuid)
    ]


def dead(cloud: Cloud, hours: float) -> list[CardProvider]:
    """The reports of hosts that are gone, or whose agents have been silent for so long."""
    card_providers, now = (
        (provider for node in cloud.nodes for provider in node.card_providers),
        cloud.observed_at,
    )
    old = (
        provider
        for provider in card_providers
        if provider.is_silent(now) and now - provider.heard_at > hours * 3600
    )
    return [*cloud.hostless_card_providers, *old]


def require_unused(observer: FleetObserver, cloud: Cloud, names: Sequence[str]) -> None:
    if not names:
        return
    known, offered = observer.placement.classes(), flavors.offered_classes(cloud)
    users = [*observer.compute.flavors(), *(server.flavor for server in observer.compute.servers())]
    for name in names:
        if name not in known or not name.startswith("CUSTOM_"):
            raise BadInput(f"Placement has no custom class {name}. Check the name.")
        if name in offered:
            raise Refused(f"a provider still offers {name}. Nothing was changed.")
        if asking := sorted({flavor.name for flavor in users if name in specs.asked(flavor)}):
            raise Refused(f"{', '.join(asking)} still ask for {name}. Nothing was changed.")
