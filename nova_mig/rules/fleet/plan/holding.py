"""Which cards can be held for a project, and the steps that make and end holds."""

from collections.abc import Iterable, Iterator, Mapping

from nova_mig.model.channel import Mark, SliceHold, hold_flavor
from nova_mig.model.cloud import Cloud
from nova_mig.model.fleet_plan import DeleteFlavor, EndHold, FleetPlan, FleetStep, Hold
from nova_mig.model.layout import Layout
from nova_mig.rules.channel import holds
from nova_mig.rules.fleet.audit import hold_flavors
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.scheduling import Hosts, projects_of
from nova_mig.rules.slices import solver

WITHOUT_MDEVS = (
    "A card without mdevs has one provider, whose traits Nova replaces, so no slice of it can be "
    "kept for a project."
)


def against_a_project(hosts: Hosts, card: ReportedCard, project: str) -> str | None:
    if not project:
        return None
    if (allowed := projects_of(hosts.metadata(card.node))) and project not in allowed:
        return "An aggregate keeps the host for other projects."
    if Mark.VFIO in card.report.marks:
        return WITHOUT_MDEVS
    if Mark.KEEPS_HOLDS not in card.report.marks:
        return "Its agent keeps no slice for a project. Upgrade it, and set accept_layouts."
    return None


def _has_served(card: ReportedCard, hold: SliceHold) -> bool:
    if not hold.key:
        return any((place.start, place.profile_id) in hold.slices for place in card.report.in_use)
    others = holds.owed(other for other in card.holds if other != hold)
    return bool((card.used_by_projects - others) & holds.owed([hold]))


def renewed(pool: Iterable[ReportedCard], request: int) -> int | None:
    """The ID of that request's hold. Once it has begun to serve, asking again is a second one."""
    own = [(card, hold) for card in pool for hold in card.holds if hold.request == request]
    served = {hold.id for card, hold in own if _has_served(card, hold)}
    return min({hold.id for _, hold in own} - served, default=None)


def early(targets: Mapping[ReportedCard, Layout], seconds: float) -> list[Hold]:
    return [Hold(*c.key, solver.ordered(at), seconds, is_early=True) for c, at in targets.items()]


def way_back(failed: FleetPlan) -> list[FleetStep]:
    """A project's new hold is of no use without all its slices and its flavor."""
    asked = failed.request.holding
    if not (asked and asked.project and asked.is_new):
        return []
    held = dict.fromkeys((step.host, step.card) for step in failed.steps if isinstance(step, Hold))
    return [*(EndHold(*card, asked.id) for card in held), DeleteFlavor(hold_flavor(asked.id))]


def final(
    pool: Iterable[ReportedCard], targets: Mapping[ReportedCard, Layout], seconds: float
) -> Iterator[FleetStep]:
    """What the same request held before ends, unless it is renewed."""
    if seconds:
        yield from (Hold(*c.key, solver.ordered(places), seconds) for c, places in targets.items())
    for card in (card for card in pool if not (seconds and card in targets)):
        yield from (EndHold(*card.key, hold.id) for hold in card.own_holds)


def release(cloud: Cloud, name: str) -> list[FleetStep]:
    """The flavor first, so that a rerun still finds the hold."""
    own = [pair for pair in hold_flavors.in_force(cloud) if pair[1].name == name]
    flavors = {DeleteFlavor(hold.flavor, is_in_force=True) for _, hold in own if hold.flavor}
    return [*flavors, *(EndHold(provider.host, provider.card, hold.id) for provider, hold in own)]
