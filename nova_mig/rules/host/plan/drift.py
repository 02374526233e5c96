"""Safety rule 2: whether a card is still as its plan expects."""

from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu, Vgpu
from nova_mig.model.host import Host
from nova_mig.model.placement import Inventory, Provider
from nova_mig.model.step import Action, Step
from nova_mig.rules.nova import trust


def after(host: Host, step: Step) -> Host:
    """The host as it should look after a step, as far as since() compares."""
    target = step.target
    if isinstance(target, Vgpu):
        if not target.mdev_uuid:  # The next look does not ask the card again.
            host = _retyped(host, target.vf, None if step.action is Action.REMOVE else target.type)
        others = [m for m in host.mdevs if (m.uuid, m.vf) != (target.uuid, target.vf)]
        if step.action is Action.UNDEFINE:
            kept = (m for m in host.mdevs if m.active or m.uuid != target.uuid)
            return replace(host, mdevs=tuple(kept))
        return replace(host, mdevs=(*others, *([] if step.action is Action.REMOVE else [target])))
    changes_an_offer = step.action in (Action.FENCE, Action.LIFT, Action.RETIRE)
    if not (changes_an_offer and isinstance(target, Provider) and host.tree):
        return host
    whole = any(p.uuid == target.uuid for p in host.tree.cards)
    providers = [
        p for p in (host.tree.cards if whole else host.tree.providers) if p.uuid != target.uuid
    ]
    if step.action is not Action.RETIRE:
        offers = (replace(held, capacity=_capacity(step, held)) for held in target.inventories)
        providers.append(replace(target, inventories=tuple(offers)))
    if whole:
        return replace(host, tree=replace(host.tree, cards=tuple(providers)))
    return replace(host, tree=replace(host.tree, providers=tuple(providers)))


def _capacity(step: Step, held: Inventory) -> int:
    if step.action is Action.FENCE:
        return held.used if step.spares_use else 0
    return max(held.used, min(held.total or 1, step.most))


def _retyped(host: Host, address: PciAddress | None, kind: str | None) -> Host:
    def on(gpu: Gpu) -> Gpu:
        vfs = (replace(v, vgpu=kind, slice_id=None) if v.address == address else v for v in gpu.vfs)
        return replace(gpu, vfs=tuple(vfs))

    return replace(host, gpus=tuple(map(on, host.gpus)))


def _accounts(host: Host, card: PciAddress | None) -> dict[str, object]:
    def here(vf: PciAddress | None) -> bool:
        return (host.card_of(vf) if vf else None) == card

    elsewhere = {mdev.uuid for mdev in host.mdevs if mdev.active and not here(mdev.vf)}
    tree = host.tree
    providers = [p for p in (*tree.providers, *tree.cards) if here(p.vf)] if tree else []
    tracked = any(gpu.address == card and not gpu.has_mdevs for gpu in host.gpus)
    settled = {domain.uuid for domain in host.domains or () if not domain.arriving}
    return {
        "nova.conf": (host.nova.config.groups, host.nova.release, host.nova.started_at is None),
        "an allocation": {(p.uuid, p.consumers) for p in providers if p.allocated},
        "a claim": set(tree.consumers) - settled if tree and tracked else None,
        "a PCI device": {vf for d in host.domains or () for vf in d.devices if here(vf)},
        "[pci]": host.nova.config.pci if tracked else None,
        # A fenced provider that Nova has deleted is as harmless as one that is still there.
        "an offer": {(p.uuid, p.classes) for p in providers if p.free},
        "a domain": {uuid for d in host.domains or () for uuid in d.mdevs} - elsewhere,
        "an mdev": {(m.uuid, m.vf, m.type, m.active) for m in host.mdevs if here(m.vf)},
        "the card": [[vf.address for vf in g.vfs] for g in host.gpus if g.address == card],
    }


def since(expected: Host, seen: Host, step: Step, *, force: bool) -> str | None:
    """What has changed on the step's card, if anything."""
    if not step.host_only and trust.weigh(seen, force=force).doubt:
        return "nova.conf"
    card = expected.card_of(step.vf) if step.vf else None
    was, now = _accounts(expected, card), _accounts(seen, card)
    return next((name for name in was if was[name] != now[name]), None)
