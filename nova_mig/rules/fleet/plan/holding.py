"""Which cards can be held for a project, and the steps that make and end holds."""

from collections.abc import Iterable, Iterator, Mapping

from nova_mig.model.channel import Mark
from nova_mig.model.cloud import Cloud
from nova_mig.model.fleet_plan import DeleteFlavor, EndHold, FleetStep, Hold
from nova_mig.model.layout import Layout
from nova_mig.rules.fleet.audit import hold_flavors
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.slices import solver

WITHOUT_MDEVS = (
    "A card without mdevs has one provider, whose traits Nova replaces, so no slice of it can be "
    "kept for a project."
)


def against_a_project(card: ReportedCard) -> str | None:
    if Mark.VFIO in card.report.marks:
        return WITHOUT_MDEVS
    if Mark.KEEPS_HOLDS not in card.report.marks:
        return "Its agent keeps no slice for a project. Upgrade it, and set accept_layouts."
    return None


def early(targets: Mapping[ReportedCard, Layout], seconds: float) -> Iterator[Hold]:
    for card, places in targets.items():
        if not card.own_holds:
            yield Hold(*card.key, solver.ordered(places), seconds, is_early=True)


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
    flavors = map(DeleteFlavor, {hold.flavor for _, hold in own if hold.flavor})
    return [*flavors, *(EndHold(provider.host, provider.card, hold.id) for provider, hold in own)]
