"""Vendor-specific VFIO: a VF's vGPU counts as an mdev, and one provider stands for the card.

Nova hands out any free VF that device_spec offers. So each of those must have a vGPU of the
card's type, or else the card must offer nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu, Vgpu
from nova_mig.model.host import Domain, Host
from nova_mig.model.step import WHOLE_TOTAL, Action, Step
from nova_mig.rules.host.join.allotment import Allotment
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.offers import Offer
from nova_mig.rules.host.join.state import JoinedHost, VfState


def as_mdevs(host: Host) -> Host:
    """Adds these vGPUs to the mdevs of an observed host, and to those of its domains."""
    vfs = [vf for gpu in host.gpus if gpu.vfio and gpu.hardware for vf in gpu.vfs]
    present = {gpu.address for gpu in host.gpus if gpu.vfs}
    expected = (*host.wanted_types, *(m.vf for m in host.last_seen.mdevs if m.uuid == m.vf))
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


def fills(view: JoinedHost, planned: Sequence[Step]) -> Iterator[Step]:
    """Giving an empty VF its type rests on our own files alone, and takes nothing from anyone."""
    host, intents = view.host, view.host.intents
    waiting = {host.card_of(s.vf) for s in planned if s.vf and s.action is Action.REMOVE}
    for step in filter(is_fill, planned):
        assert step.vf and isinstance(step.target, Vgpu)
        card, seen = host.card_of(step.vf), host.last_seen.mdev(step.vf)
        # Without the intents, another type may have been asked for since.
        is_sure = not intents.reslice(card) if intents else seen and seen.type == step.target.type
        if card not in waiting and is_sure:
            yield replace(step, host_only=True, needs_settle=False)


def why_false_now(view: JoinedHost, offer: Offer) -> str | None:
    """Why a server that is sent to the card now may not get what its class promises."""
    card = offer.card
    if not offer.is_by_card or card.state not in (
        Readiness.READY,
        Readiness.NOT_READY,
        Readiness.UNMAPPED,
    ):
        return None
    if card.state is Readiness.NOT_READY or card.closed:
        return f"its card {card.closed or card.reason}"
    free = free_vfs(view, card)
    if not is_kept(view, card):  # Whoever keeps it, a fence then costs nothing.
        is_empty = bool(free) and not any(vf.active for vf in free)
        return "none of the VFs that Nova can hand out has a vGPU" if is_empty else None
    if names := false_classes(view, card):
        return f"{min(names)} stands for another type"
    for vf in free:
        if vf.active is None or vf.active.type != view.card_type(card):
            return f"Nova can hand out {vf.address}, which has no vGPU of the card's type"
    return None


def fences_without_intents(view: JoinedHost) -> Iterator[Step]:
    """Whatever was asked of a card, it must not offer what it lacks."""
    for offer in view.offers:
        if offer.may_fence and offer.is_open and (reason := why_false_now(view, offer)):
            yield offer.fence(reason)


def is_kept(view: JoinedHost, card: Card) -> bool:
    """Whether it is we who give the card's VFs their types, and so answer for its offer."""
    emptied = card.state is Readiness.UNMAPPED and card.address in view.host.recorded_vgpus
    return card.state is Readiness.READY or emptied


def free_vfs(view: JoinedHost, card: Card) -> list[VfState]:
    """Those that Nova can hand out."""
    return [vf for vf in view.on(card) if vf.passthrough and not vf.domains]


def classes(view: JoinedHost, card: Card) -> set[str]:
    """Those under which device_spec or Placement offers the card."""
    provider = view.pci_providers.get(card.address)
    listed = {vf.resource_class for vf in view.on(card) if vf.passthrough}
    return listed.union(provider.classes if provider else ())


def false_classes(view: JoinedHost, card: Card) -> set[str]:
    return classes(view, card) & view.former_classes(card)


def awaits_lines(view: JoinedHost, card: Card) -> bool:
    """Whether device_spec is still that of a layout which nova-mig has replaced."""
    recorded = card.address in view.host.recorded_vgpus
    untyped = any(vf.type is None for vf in free_vfs(view, card))
    return bool(false_classes(view, card)) or (recorded and untyped)


def can_be_fenced(view: JoinedHost, card: Card) -> bool:
    """Also if Nova offers none of it, or has yet to make its provider."""
    vfs, config = view.on(card), view.host.nova.config.pci
    reported = card.address in view.pci_providers or bool(config and config.reported)
    offered = card.address in view.pci_providers or any(vf.passthrough for vf in vfs)
    return not offered or (reported and not any(vf.excluded for vf in vfs))


def servers(view: JoinedHost, card: Card) -> tuple[str, ...]:
    """Those that have a VF of the card, or an allocation on it."""
    provider = view.pci_providers.get(card.address)
    named = {domain.uuid for vf in view.on(card) for domain in vf.domains}
    return tuple(sorted(named.union(provider.consumers if provider else ())))


def _will_have(view: JoinedHost, allotted: Allotment, vf: VfState, kind: str | None) -> bool:
    """Whether the VF has a working vGPU of that type once the plan is done."""
    if vf.active and not view.may_take(vf.active):
        pool = allotted.pool(vf, kind)
        return vf.active.type == kind and pool is not None and not pool.has_unbacked
    filled = vf.address not in allotted.withheld or (vf.active and allotted.keeps(vf, vf.active))
    return vf.type == kind and vf.address in allotted.granted and bool(filled)


def _why_closed(view: JoinedHost, allotted: Allotment, offer: Offer) -> str | None:
    """Why the card must offer nothing, even once the plan is done."""
    card = offer.card
    if offer.left_over:
        return "its VF no longer has mdevs"
    if card.state is Readiness.NOT_READY or card.closed:
        return f"its card {card.closed or card.reason}"
    if any(vf.drained for vf in offer.vfs):
        return "its card is drained"
    if not is_kept(view, card):
        return why_false_now(view, offer)
    if names := false_classes(view, card):
        return f"{min(names)} stands for another type"
    if not any(vf.passthrough for vf in offer.vfs):
        return "device_spec offers none of its VFs"
    kind = view.card_type(card)
    for vf in free_vfs(view, card):
        if not _will_have(view, allotted, vf, kind):
            return f"Nova can hand out {vf.address}, which will have no vGPU of the card's type"
    return None


def why_fence(
    view: JoinedHost, allotted: Allotment, offer: Offer, losing: set[object]
) -> str | None:
    """Takes the VFs that are about to lose their vGPU."""
    if reason := _why_closed(view, allotted, offer):
        return reason
    for vf in free_vfs(view, offer.card) if is_kept(view, offer.card) else ():
        if vf.active is None:  # Filling it can fail.
            return f"{vf.address} has no vGPU yet"
        if vf.address in losing:
            return f"{vf.address} is about to lose its vGPU"
    return None


def why_lift(view: JoinedHost, allotted: Allotment, offer: Offer) -> str | None:
    was_empty = offer.card.address in view.host.last_seen.unfilled
    is_our_fence = is_kept(view, offer.card) or (
        was_empty and offer.card.state is Readiness.UNMAPPED
    )
    if not is_our_fence or _why_closed(view, allotted, offer):
        return None
    if not (is_kept(view, offer.card) or all(vf.active for vf in free_vfs(view, offer.card))):
        return None
    # Or Nova has yet to read the lines, and would hand out other VFs than those.
    known = [vf for vf in offer.vfs if vf.passthrough or vf.domains]
    published = len(classes(view, offer.card)) == 1 and offer.provider.total <= len(known)
    return "its VFs have vGPUs" if published else None


def true_total(allotted: Allotment, offer: Offer) -> int:
    return 1 if offer.left_over else WHOLE_TOTAL
