"""Vendor-specific VFIO: a VF's vGPU counts as an mdev, and one provider stands for the card."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu, Mdev
from nova_mig.model.host import Domain, Host
from nova_mig.model.step import Action, Step
from nova_mig.rules.join import cards
from nova_mig.rules.join.allotment import Allotment
from nova_mig.rules.join.cards import Card, State
from nova_mig.rules.join.state import View

_ANY_TOTAL = 1 << 16  # Nova counts a card's VFs itself, and a part of them cannot be reserved.


def as_mdevs(host: Host) -> Host:
    """Adds these vGPUs to the mdevs of an observed host, and to those of its domains."""
    vfs = [vf for gpu in host.gpus if gpu.vfio and gpu.hardware for vf in gpu.vfs]
    present = {gpu.address for gpu in host.gpus if gpu.vfs}
    expected = (*host.vf_types, *(m.vf for m in host.last_seen.mdevs if m.uuid == m.vf))
    ours = {*(vf.address for vf in vfs), *(vf for vf in expected if vf.first_on_bus not in present)}
    if not ours:
        return host

    def with_vgpus(domain: Domain) -> Domain:
        return replace(
            domain,
            mdevs=(*domain.mdevs, *(str(vf) for vf in domain.devices if vf in ours)),
            live_mdevs=(*domain.live_mdevs, *(str(vf) for vf in domain.live_devices if vf in ours)),
        )

    running = {vf for domain in host.domains or () for vf in domain.live_devices}
    return replace(
        host,
        gpus=tuple(_with_guests(gpu, running) for gpu in host.gpus),
        mdevs=(*host.mdevs, *(Mdev.on_vf(vf.address, vf.vgpu) for vf in vfs if vf.vgpu)),
        domains=host.domains and tuple(map(with_vgpus, host.domains)),
    )


def _with_guests(gpu: Gpu, running: set[PciAddress]) -> Gpu:
    if not (gpu.vfio and gpu.hardware):
        return gpu
    slices = []
    for piece in gpu.hardware.slices:
        on = [
            str(vf.address) for vf in gpu.vfs if vf.slice_id == piece.id and vf.address in running
        ]
        slices.append(replace(piece, mdev=on[0] if on else None, sharers=tuple(on[1:])))
    opened = tuple(str(vf.address) for vf in gpu.vfs if vf.address in running)
    return replace(gpu, hardware=replace(gpu.hardware, slices=tuple(slices), open_mdevs=opened))


def is_fill(step: Step) -> bool:
    vgpu = isinstance(step.target, Mdev) and step.target.vfio
    return vgpu and step.action in (Action.PIN, Action.RESTORE)


def fills(view: View, planned: Sequence[Step]) -> Iterator[Step]:
    """Giving an empty VF its type rests on nova-mig.conf alone, and takes nothing from anyone."""
    intents = view.host.intents
    waiting = {cards.owner(view.host, s.vf) for s in planned if s.vf and s.action is Action.REMOVE}
    for step in filter(is_fill, planned) if intents else ():
        assert step.vf and intents
        card = cards.owner(view.host, step.vf)
        if card not in waiting and not intents.reslice(card):
            yield replace(step, local=True, settle=False)


def fence(view: View, card: Card, reason: str) -> Iterator[Step]:
    provider = view.card_providers.get(card.address)
    used = any(vf.domains or vf.excluded for vf in view.on(card))
    if card.vfio and provider and provider.capacity and not (provider.allocated or used):
        yield Step(Action.FENCE, provider, reason)


def _serves(view: View, shares: Allotment, card: Card) -> bool:
    """Whether some VF on offer has a vGPU once the plan is done."""
    return any(
        vf.address in shares.granted or (vf.active and not view.may_take(vf.active))
        for vf in view.on(card)
        if vf.passthrough
    )


def fences(view: View, shares: Allotment, losing: Collection[PciAddress | None]) -> Iterator[Step]:
    for card in view.cards.values():
        if card.state is State.NOT_READY:
            yield from fence(view, card, f"its card {card.reason}")
        elif card.state is State.READY and not _serves(view, shares, card):
            yield from fence(view, card, "none of its VFs has a vGPU")
        elif any(vf.passthrough and vf.active and vf.address in losing for vf in view.on(card)):
            yield from fence(view, card, "one of its VFs is about to lose its vGPU")
    for vf in view.vfs.values():
        if vf.former and vf.former.capacity and not (vf.former.allocated or vf.excluded):
            yield Step(Action.FENCE, vf.former, "its VF no longer has mdevs")


def lifts(view: View, shares: Allotment, fencing: Collection[object]) -> Iterator[Step]:
    held = "a server holds it, and a fence fails migrations"
    for card in view.cards.values():
        provider = view.card_providers.get(card.address)
        ours = card.state is State.READY and not any(vf.excluded for vf in view.on(card))
        if provider and card.vfio and ours and (provider.fenced or card.address in fencing):
            if provider.allocated:
                yield Step(Action.LIFT, provider, held, most=_ANY_TOTAL)
            elif _serves(view, shares, card):
                yield Step(Action.LIFT, provider, "its VFs have vGPUs", most=_ANY_TOTAL)
    for vf in view.vfs.values():
        if vf.former and vf.former.allocated and vf.former.fenced and not vf.excluded:
            yield Step(Action.LIFT, vf.former, held)
