"""Rules that need to know how long something has lasted, which only the agent can tell."""

from collections.abc import Collection, Iterator

from nova_mig.model.address import PciAddress
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.step import Action, Step
from nova_mig.rules.assessment import Assessment
from nova_mig.rules.frameworks import vfio
from nova_mig.rules.join.cards import State


def unreadable(result: Assessment) -> set[PciAddress]:
    return {key for key, card in result.view.cards.items() if card.state is State.UNREADABLE}


def fences(result: Assessment, given_up: Collection[PciAddress]) -> Iterator[Step]:
    """They need neither the mapping nor libvirt, which a hung card can hold up too."""
    reason = "its card stays unreadable"
    for vf in result.view.vfs.values():
        offered = vf.provider is not None and vf.provider.capacity > 0
        if vf.provider and offered and vf.card.address in given_up and not (vf.busy or vf.excluded):
            yield Step(Action.FENCE, vf.provider, reason)
    for card in (card for card in result.view.cards.values() if card.address in given_up):
        if any(vf.type for vf in result.view.on(card)):
            yield from vfio.fence(result.view, card, reason)


def unpublished(result: Assessment) -> set[PciAddress]:
    """The VFs that are ready for a server, and that only Nova can offer."""
    if result.doubt or result.host.tree is None or result.host.domains is None:
        return set()
    planned = {step.vf for step in result.steps}
    return {
        vf.address
        for vf in map(result.view.vfs.__getitem__, result.shares.granted)
        if vf.can_hold and not (vf.busy or vf.drained or vf.vfio) and vf.address not in planned
        if not (vf.provider and vf.right_class and vf.provider.capacity)
    }


def findings(result: Assessment, vfs: Collection[PciAddress], seconds: float) -> Iterator[Finding]:
    running = result.host.nova.started_at is not None
    for address in sorted(vfs):
        yield Finding(
            "provider-unpublished",
            Severity.ERROR,
            address,
            f"{address} has been ready for over {seconds:g} s, but Nova does not offer it as "
            f"{result.view.vfs[address].resource_class}, so no server can have its slice.",
            "Look in nova-compute's log for a failing resource update."
            if running
            else "Start nova-compute.",
            vfs=(address,),
        )
