"""Vendor-specific VFIO: a VF's vGPU counts as an mdev, and one provider stands for the card."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu, Vgpu
from nova_mig.model.host import Domain, Host
from nova_mig.model.step import Action, Step
from nova_mig.rules.join.allotment import Allotment
from nova_mig.rules.join.cards import Card, State
from nova_mig.rules.join.offers import Offer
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
        mdevs=(*host.mdevs, *(Vgpu.on_vf(vf.address, vf.vgpu) for vf in vfs if vf.vgpu)),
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
    vgpu = isinstance(step.target, Vgpu) and step.target.vfio
    return vgpu and step.action in (Action.PIN, Action.RESTORE)


def fills(view: View, planned: Sequence[Step]) -> Iterator[Step]:
    """Giving an empty VF its type rests on nova-mig.conf alone, and takes nothing from anyone."""
    intents = view.host.intents
    waiting = {view.host.card_of(s.vf) for s in planned if s.vf and s.action is Action.REMOVE}
    for step in filter(is_fill, planned) if intents else ():
        assert step.vf and intents
        card = view.host.card_of(step.vf)
        if card not in waiting and not intents.reslice(card):
            yield replace(step, host_only=True, needs_settle=False)


def _serves(view: View, allotted: Allotment, card: Card) -> bool:
    """Whether some VF on offer has a vGPU once the plan is done."""
    return any(
        vf.address in allotted.granted or (vf.active and not view.may_take(vf.active))
        for vf in view.on(card)
        if vf.passthrough
    )


def why_fence(view: View, allotted: Allotment, offer: Offer, losing: set[object]) -> str | None:
    """Takes the VFs that are about to lose their vGPU."""
    card = offer.card
    if offer.left_over:
        return "its VF no longer has mdevs"
    if card.state is State.NOT_READY:
        return f"its card {card.reason}"
    if card.state is State.READY and not _serves(view, allotted, card):
        return "none of its VFs has a vGPU"
    if any(vf.passthrough and vf.active and vf.address in losing for vf in offer.vfs):
        return "one of its VFs is about to lose its vGPU"
    return None


def why_lift(view: View, allotted: Allotment, offer: Offer) -> str | None:
    """For a provider that no server holds."""
    serves = offer.card.state is State.READY and _serves(view, allotted, offer.card)
    return "its VFs have vGPUs" if serves and not offer.left_over else None


def true_total(allotted: Allotment, offer: Offer) -> int:
    return 1 if offer.left_over else _ANY_TOTAL
