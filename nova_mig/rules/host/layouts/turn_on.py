"""The steps that give an empty card MIG mode and its VFs."""

from collections.abc import Iterator

from nova_mig.model.step import Action, Step, WholeCard
from nova_mig.rules.host.join import cards
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.nova import pci


def is_off(card: Card) -> bool:
    return bool(card.hardware and card.gpu and (not card.hardware.mig or card.gpu.sriov_vfs == 0))


def obstacle(state: HostState, card: Card) -> str | None:
    """Why that would do harm, in words that follow the card's address. Safety rules 1 and 5."""
    if card.state in (Readiness.FOREIGN, Readiness.UNSUPPORTED):
        return f"is left alone: {card.reason}"
    if card.gpu is None or card.hardware is None:
        return "cannot be read"
    if card.gpu.has_typeless_vfs:
        return f"{cards.TYPELESS}. {cards.typeless_fix(card.address)}".rstrip(".")
    if card.state is Readiness.UNMAPPED and pci.offers_whole(state.host.nova, card.gpu):
        return "is offered whole by device_spec, so a server can have it. Take it out there first"
    if card.hardware.slices or any(vf.active for vf in state.view.on(card)):
        return (
            "lacks MIG mode or VFs, and turning those on would erase its slices or mdevs. Remove "
            "them first"
        )
    return None


def steps(state: HostState, card: Card, reason: str, *, mig: bool = True) -> Iterator[Step]:
    """Nothing if the card has both, or if something is in the way."""
    if card.gpu and card.hardware and not obstacle(state, card):
        host_only = state.is_new(card)
        if mig and not card.hardware.mig:
            yield Step(Action.ENABLE_MIG, WholeCard(card.address), reason, host_only=host_only)
        if card.gpu.sriov_vfs == 0:
            yield Step(Action.ENABLE_VFS, WholeCard(card.address), reason, host_only=host_only)
