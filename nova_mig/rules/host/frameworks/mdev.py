"""Cards with mdevs: each VF has a provider, and a T4 has one for itself."""

from nova_mig.rules.host.join.allotment import Allotment
from nova_mig.rules.host.join.cards import Readiness
from nova_mig.rules.host.join.offers import Offer
from nova_mig.rules.host.join.state import JoinedHost


def why_fence(
    view: JoinedHost, allotted: Allotment, offer: Offer, losing: set[object]
) -> str | None:
    """Takes the VFs that are about to lose an mdev."""
    (vf,) = offer.vfs
    if vf.card.state is Readiness.NOT_READY:
        return f"its card {vf.card.reason}"
    if vf.drained:
        return "its card is drained"
    if vf.card.closed:
        return f"its card {vf.card.closed}"
    if not vf.changeable:
        return None
    if vf.type is None:
        return "nova.conf does not map its VF"
    if not vf.right_class:
        return f"nova.conf maps its VF to {vf.resource_class}"
    if vf.address in allotted.capped:
        return "it exceeds max_instances"
    if vf.address not in allotted.granted:
        return "no slice is left for it"
    if offer.provider.capacity > vf.can_hold:
        return f"it offers {offer.provider.capacity}, but its VF can hold {vf.can_hold} for now"
    return "its VF is about to lose an mdev" if vf.address in losing else None


def why_lift(view: JoinedHost, allotted: Allotment, offer: Offer) -> str | None:
    """For a provider that no server holds, or for that of a card without VFs."""
    (vf,) = offer.vfs
    if offer.is_shut:
        return None
    if vf.is_card and offer.provider.allocated:
        is_short = offer.provider.capacity < true_total(allotted, offer)
        return "its card has servers, and room for more" if is_short else None
    if vf.address not in allotted.granted or not vf.right_class or vf.busy:
        return None
    held = offer.provider.inventories[0]
    kept_for_a_server = vf.address in allotted.withheld and not vf.active
    is_true = (held.total or held.capacity) <= true_total(allotted, offer)
    return "its VF has a slice" if is_true and not kept_for_a_server else None


def true_total(allotted: Allotment, offer: Offer) -> int:
    return allotted.totals.get(offer.vfs[0].address, 1)
