"""The cards whose agents report, as make-room and balance see them."""

import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import Answer, CardProvider, CardReport, Mark, Wish
from nova_mig.model.cloud import Cloud, Node
from nova_mig.model.host import Unchecked
from nova_mig.model.layout import Layout
from nova_mig.rules.channel import numbers
from nova_mig.rules.fleet.audit import explain, reports
from nova_mig.rules.slices import solver


@dataclass(frozen=True, eq=False)
class ReportedCard:
    node: Node
    provider: CardProvider
    report: CardReport
    wish: Wish | Answer | None  # An answer says why the one that is there counts for nothing.

    @property
    def address(self) -> PciAddress:
        return self.provider.card

    def __str__(self) -> str:
        return f"{self.node.name} {self.address}"

    @property
    def wished(self) -> Layout:
        slices = self.wish.slices if isinstance(self.wish, Wish) else ()
        return solver.at(self.report.profiles, slices) or solver.NOTHING

    def is_spoken_for(self, purpose: int = -1) -> bool:
        """Whether a wish for another purpose is in force."""
        is_others = isinstance(self.wish, Wish) and self.wish.purpose != purpose
        return is_others or self.wish is Answer.NEWER

    @property
    def can_change(self) -> bool:
        return Mark.ACCEPTS in self.report.marks and Mark.RESLICING not in self.report.marks


@functools.lru_cache(4096)
def limits(report: CardReport) -> Counter[str]:
    """How many slices of each profile nova.conf can offer."""
    names, found = {profile.id: profile.name for profile in report.profiles}, Counter[str]()
    for offer in report.offers:
        if offer.profile_id in names:
            found[names[offer.profile_id]] += offer.vfs
    return +found


class Gathered(NamedTuple):
    cards: list[ReportedCard]  # Those on which a server could be built now.
    unchecked: list[Unchecked]
    hosts_with_errors: list[str]


def gather(cloud: Cloud) -> Gathered:
    found, now = Gathered([], [], []), cloud.observed_at
    for node in (node for node in cloud.nodes if node.card_providers):
        heard = reports.hear(node, now)
        found.unchecked.extend(heard.unchecked)
        if any(Mark.ERRORS in report.marks for report in heard.cards.values()):
            found.hosts_with_errors.append(node.name)
        for provider in node.card_providers if explain.in_service(cloud, node) else ():
            report = heard.cards.get(provider.card)
            if report and report.is_sound:
                found.cards.append(
                    ReportedCard(node, provider, report, numbers.wish_of(provider, now))
                )
    return found


def profile_names(pool: Iterable[ReportedCard]) -> set[str]:
    return {p.name for report in {card.report for card in pool} for p in report.profiles}


def is_compatible(source: CardReport, destination: CardReport, *, live: bool) -> bool:
    """A guest's driver works with a host's of its own branch. A live one cannot go to an older."""
    same_branch = bool(source.driver) and source.driver[:1] == destination.driver[:1]
    both = Mark.MIGRATES_LIVE in source.marks & destination.marks
    return same_branch and (not live or (both and source.driver <= destination.driver))
