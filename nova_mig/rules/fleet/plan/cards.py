"""The cards whose agents report, as make-room and balance see them."""

import functools
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import Answer, CardProvider, CardReport, Holder, Mark, SliceHold, Wish
from nova_mig.model.cloud import Cloud, Node
from nova_mig.model.fleet_plan import Request
from nova_mig.model.host import Unchecked
from nova_mig.model.labels import HELD
from nova_mig.model.layout import Layout
from nova_mig.model.placement import Provider
from nova_mig.rules.channel import holds, numbers
from nova_mig.rules.fleet.audit import cards as audited
from nova_mig.rules.fleet.audit import explain, reports
from nova_mig.rules.slices import solver


@dataclass(frozen=True, eq=False)
class ReportedCard:
    node: Node
    provider: CardProvider
    report: CardReport
    wish: Wish | Answer | None  # An answer says why the one that is there counts for nothing.
    purpose: int = 0  # That of whoever looks.
    holds: tuple[SliceHold, ...] = ()  # Those of anyone else.
    own_holds: tuple[SliceHold, ...] = ()
    unplanned: "ReportedCard | None" = None  # As it is, if this one has its held slices as busy.

    @property
    def address(self) -> PciAddress:
        return self.provider.card

    @property
    def key(self) -> tuple[str, PciAddress]:
        return self.node.name, self.address

    def __str__(self) -> str:
        return f"{self.node.name} {self.address}"

    @property
    def wished(self) -> Layout:
        if not isinstance(self.wish, Wish):
            return solver.NOTHING
        return solver.at(self.report.profiles, self.wish.slices) or solver.NOTHING

    @property
    def own_wish(self) -> Wish | None:
        """One of an earlier run by the same admin, for the same thing."""
        wish = self.wish
        return wish if isinstance(wish, Wish) and 0 < self.purpose == wish.purpose else None

    @functools.cached_property
    def held(self) -> Layout:
        """The slices that anyone else holds, or that another admin's command is to free."""
        report, is_freed = self.report, isinstance(self.wish, Wish) and self.wish.purpose
        found = self.wished if is_freed and not self.own_wish else solver.NOTHING
        if not self.holds:
            return found
        named = {pair for hold in self.holds if not hold.key for pair in hold.slices}
        labelled = {p.vf for p in self.providers if HELD in p.traits}
        starts = {h.start for h in report.holders if h.vf(self.address) in labelled}
        taken = {p for p in report.busy if p.start in starts or (p.start, p.profile_id) in named}
        return (
            found
            | taken
            | holds.kept(self.holds, report.slices - report.busy, self.used_by_projects)
        )

    @property
    def used_by_projects(self) -> Counter[tuple[int, int]]:
        """The held slices that have a server, by key and profile."""
        profiles = {offer.resource_class: offer.profile_id for offer in self.report.offers}
        busy, idle = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
        for provider in self.providers:
            key = holds.key_in(provider.traits)
            for held in provider.inventories if key else ():
                if (profile := profiles.get(held.resource_class)) is not None:
                    busy[key, profile] += held.used
                    idle[key, profile] += held.free
        return holds.served((*self.holds, *self.own_holds), busy, idle)

    @property
    def free_held(self) -> Layout:
        card = self.unplanned or self
        return card.held - card.report.in_use

    @property
    def is_spoken_for(self) -> bool:
        """Whether someone else's wish is in force."""
        return (isinstance(self.wish, Wish) and not self.own_wish) or self.wish is Answer.NEWER

    @property
    def can_change(self) -> bool:
        marks = self.report.marks
        return Mark.ACCEPTS in marks and (Mark.RESLICING not in marks or bool(self.own_wish))

    @property
    def providers(self) -> list[Provider]:
        return providers_on(self.node, self.address)

    def classes_of(self, profile_id: int) -> set[str]:
        return {
            o.resource_class for o in self.report.offers if o.vfs and o.profile_id == profile_id
        }

    def in_the_way(self, wanted: Layout) -> set[PciAddress | None]:
        """The VFs that hold wanted space. None stands for a server that is still being built."""
        starts = {place.start for place in self.report.busy if place.mask & solver.mask(wanted)}
        return {h.vf(self.address) for h in self.report.holders if h.start in starts}

    @property
    def is_behind(self) -> bool:
        """Whether Placement has a server on the card of which the agent has not told yet."""
        told = {holder.vf(self.address) for holder in self.report.holders}
        if None in told or Mark.SHARED in self.report.marks:
            return False
        return sum(provider.used for provider in self.providers) > len(told)


def providers_on(node: Node, card: PciAddress) -> list[Provider]:
    bus = card.rpartition(":")[0] + ":"
    return [provider for provider in (*node.vfs, *node.pci) if provider.vf.startswith(bus)]


@functools.lru_cache(4096)
def limits(report: CardReport) -> Counter[str]:
    """How many slices of each profile nova.conf can offer."""
    names, found = {profile.id: profile.name for profile in report.profiles}, Counter[str]()
    for offer in report.offers:
        if offer.profile_id in names:
            found[names[offer.profile_id]] += offer.vfs
    return +found


NOBODY = Request("")


class Gathered(NamedTuple):
    cards: list[ReportedCard]  # Those on which a server could be built now.
    unchecked: list[Unchecked]
    hosts_with_errors: list[str]


def gather(cloud: Cloud, request: Request = NOBODY) -> Gathered:
    found, now = Gathered([], [], []), cloud.observed_at
    for node in (node for node in cloud.nodes if node.card_providers):
        heard = reports.hear(node, now)
        found.unchecked.extend(heard.unchecked)
        if any(Mark.ERRORS in report.marks for report in heard.cards.values()):
            found.hosts_with_errors.append(node.name)
        for provider in node.card_providers if explain.in_service(cloud, node) else ():
            report = heard.cards.get(provider.card)
            if report and report.is_sound:
                wish = numbers.wish_of(provider, now)
                card = ReportedCard(
                    node, provider, report, wish, request.purpose, holds.of(provider, now)
                )
                found.cards.append(_sorting_holds(card, request) if card.holds else card)
    return found


def _sorting_holds(card: ReportedCard, request: Request) -> ReportedCard:
    own = tuple(filter(request.owns, card.holds))
    return replace(card, holds=tuple(h for h in card.holds if h not in own), own_holds=own)


def for_planning(card: ReportedCard, leaving: Container[str] = ()) -> ReportedCard:
    """Up to date, and with each held slice as if it had a server that cannot move."""
    card = up_to_date(card, leaving)
    if not card.holds:
        return card
    holders = card.report.holders | {Holder(p.start, None) for p in card.held & card.report.slices}
    return replace(card, report=replace(card.report, holders=holders), unplanned=card)


def up_to_date(card: ReportedCard, leaving: Container[str] = ()) -> ReportedCard:
    """A report can be a pass older than Placement. leaving has providers that will be free."""
    report = card.report
    if Mark.VFIO in report.marks:
        holders = frozenset(_holders_without_mdevs(card, leaving))
    else:
        busy = {None, *(p.vf for p in card.providers if p.allocated and p.uuid not in leaving)}
        holders = frozenset(h for h in report.holders if h.vf(card.address) in busy)
    if holders == report.holders:
        return card
    return replace(card, report=replace(report, holders=holders))


def is_in_flux(card: ReportedCard) -> bool:
    """Whether its agent has yet to catch up with its servers, or with its wish.

    Until a slice that a server has left is gone, Nova could give it to the next one.
    """
    report, wanted = card.report, card.wished
    is_left = any(p.mask & solver.mask(wanted) for p in report.slices - report.busy - wanted)
    is_unnamed = None in card.in_the_way(wanted)
    return is_left or is_unnamed or card.is_behind or up_to_date(card) is not card


def _holders_without_mdevs(card: ReportedCard, leaving: Container[str]) -> Iterator[Holder]:
    """Nobody tells which server has which VF. The slices are alike, so the VFs are made up."""
    report, providers = card.report, card.providers
    used = sum(provider.used - (provider.uuid in leaving) for provider in providers)
    withheld = len(report.slices) - sum(provider.capacity for provider in providers)
    kind = min((offer.type for offer in report.offers), default="")
    places = sorted(report.slices, key=lambda place: (place not in report.busy, place.start))
    for number, place in enumerate(places[: used + max(0, withheld)]):
        yield Holder(place.start, number + 1, kind) if number < used else Holder(place.start, None)


def idle_slices(card: ReportedCard, resource_class: str) -> Layout:
    """Those that stand for one server each."""
    report = card.report
    idle = () if Mark.SHARED in report.marks else report.slices - report.busy
    return frozenset(p for p in idle if resource_class in card.classes_of(p.profile_id))


def other_offers(card: ReportedCard, resource_class: str) -> int:
    """What is free besides: vGPUs that share, and slices of which a stopped server has one."""
    card = card.unplanned or card
    report, is_unsure = card.report, card.report.busy != card.report.in_use
    if not (is_unsure or Mark.SHARED in report.marks or not report.profiles):
        return 0
    offers = (held for provider in card.providers for held in provider.inventories)
    free = sum(held.free for held in offers if held.resource_class == resource_class)
    return max(0, free - len(idle_slices(card, resource_class)))


def gpu_providers(node: Node, card: PciAddress | None) -> list[Provider]:
    """The providers of that card, or of all that the host has."""
    own = (each for each in audited.of(node) if card in (None, each.address))
    return [provider for each in own for provider in each.providers]


def profile_names(pool: Iterable[ReportedCard]) -> set[str]:
    return {p.name for report in {card.report for card in pool} for p in report.profiles}


def held_classes(card: ReportedCard) -> set[str]:
    free = card.free_held
    return {name for place in free for name in card.classes_of(place.profile_id)}


def every_report(cloud: Cloud) -> set[CardReport]:
    heard = (reports.hear(node, cloud.observed_at) for node in cloud.nodes)
    return {report for each in heard for report in each.cards.values()}
