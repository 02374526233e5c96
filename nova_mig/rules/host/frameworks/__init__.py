"""What differs between cards with mdevs and cards under vendor-specific VFIO."""

from typing import Protocol

from nova_mig.rules.host.frameworks import mdev, vfio
from nova_mig.rules.host.join.allotment import Allotment
from nova_mig.rules.host.join.offers import Offer
from nova_mig.rules.host.join.state import JoinedHost


class OfferRules(Protocol):
    """Each framework is a module with these functions."""

    def why_fence(
        self, view: JoinedHost, allotted: Allotment, offer: Offer, losing: set[object]
    ) -> str | None: ...
    def why_lift(self, view: JoinedHost, allotted: Allotment, offer: Offer) -> str | None: ...
    def true_total(self, allotted: Allotment, offer: Offer) -> int: ...


def of(offer: Offer) -> OfferRules:
    return mdev if offer.card.has_mdevs else vfio
