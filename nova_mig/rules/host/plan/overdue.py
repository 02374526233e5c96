"""Rules that need to know how long something has lasted, which only the agent can tell."""

from collections.abc import Collection, Iterable, Iterator

from nova_mig.model.address import PciAddress
from nova_mig.model.health import LIBRARY_NOT_FOUND, VERSION_MISMATCH
from nova_mig.model.step import Action, Step
from nova_mig.rules.host.join import health
from nova_mig.rules.host.join.cards import Readiness
from nova_mig.rules.host.join.host_state import HostState


def unreadable(state: HostState) -> set[PciAddress]:
    """Not where the fault is that of NVIDIA's library, which servers do not need."""
    return {
        key
        for key, card in state.view.cards.items()
        if card.state is Readiness.UNREADABLE
        if not (card.gpu and card.gpu.nvml_error in (LIBRARY_NOT_FOUND, VERSION_MISMATCH))
    }


def lost(state: HostState) -> set[PciAddress]:
    """Those of them that are known to be sick, so that there is nothing to wait for."""
    cards = (state.view.cards[key] for key in unreadable(state))
    return {card.address for card in cards if card.gpu and health.sickness(card.gpu)}


def fences(state: HostState, given_up: Collection[PciAddress]) -> Iterator[Step]:
    """They need neither the mapping nor libvirt, which a hung card can hold up too."""
    for address in sorted(unreadable(state).intersection(given_up)):
        card = state.view.cards[address]
        for offer in state.view.offers_on(card):
            # The PCI tracker's provider is ours only if we give the card's VFs their types.
            ours = card.has_mdevs or any(vf.type for vf in offer.vfs)
            if ours and offer.may_fence and offer.is_open and not offer.left_over:
                yield offer.fence("its card stays unreadable")


def unpublished(state: HostState, planned: Iterable[Step]) -> set[PciAddress]:
    """The VFs that are ready for a server, and that only Nova can offer."""
    if state.doubt or state.is_blind:
        return set()
    changing = {step.vf for step in planned if step.action is not Action.LABEL}
    return {
        vf.address
        for vf in state.view.mdev_vfs.values()
        if vf.address in state.allotted.granted and vf.address not in changing
        if vf.can_hold and not (vf.busy or vf.drained or vf.card.closed)
        if not (vf.provider and vf.right_class and vf.provider.capacity)
    }
