"""What sysfs and NVML say of a card of the lab's model, without either in between."""

import functools

from nova_mig.lab.cards import products
from nova_mig.model.gpu import Gpu, NvmlInfo, Slice, VgpuParent, VgpuType
from nova_mig.model.health import GPU_IS_LOST, Guest, Health
from nova_mig.model.layout import Profile


def _product(device_id):
    return next(product for product in products().values() if product.device_id == device_id)


@functools.cache
def _types(device_id):
    product = _product(device_id)
    counts = {profile.id: profile.max_count for profile in product.profiles}
    return tuple(
        VgpuType(
            k.id,
            k.name,
            k.profile_id,
            k.max_instances // counts.get(k.profile_id, 1),
            k.framebuffer_gb << 10,
        )
        for k in product.types
    )


@functools.cache
def _profiles(device_id):
    profiles = _product(device_id).profiles
    return tuple(
        Profile(p.id, p.name, p.compute_units, p.max_count, p.size, p.starts) for p in profiles
    )


def read(card, enabled, fault):
    """Takes the types that nova.conf enables."""
    product = card.product
    readable = card.driver == "nvidia" and not fault
    kinds = [kind for kind in product.types if readable and (kind.id in enabled or not card.mdevs)]
    vfs = tuple(
        VgpuParent(p, tuple((k.id, card.available(p, k)) for k in kinds)) for p in card.parents
    )
    if readable and not card.mdevs:
        held = {v.parent: (v.type.id, v.instance_id) for v in card.vgpus}
        known = "no-vfio-dev" not in card.quirks
        vfs = tuple(
            VgpuParent(v.address, v.available, *held.get(v.address, (None, None)), known)
            for v in vfs
        )
    named = [vgpu for vgpu in card.vgpus if vgpu.open and card.mdevs]
    guests = {i: [v.uuid for v in named if v.instance is i] or [None] for i in card.instances}
    hardware = NvmlInfo(
        product.name,
        card.uuid,
        card.mig,
        max((s + p.size for p in product.profiles for s in p.starts), default=0),
        tuple(
            Slice(
                i.id,
                p.id,
                p.name,
                i.start,
                p.size,
                i.sms == max(i.possible_sms),
                i.uuid,
                guests[i][0],
                tuple(guests[i][1:]),
                i.sms or None,
                max(i.possible_sms),
            )
            for i in sorted(card.instances, key=lambda instance: instance.start)
            for p in [i.profile]
        ),
        _types(product.device_id),
        tuple(vgpu.uuid for vgpu in named),
        mixed_sizes=card.mixed_sizes,
        nameless_guests=sum(vgpu.open for vgpu in card.vgpus) - len(named),
        profiles=_profiles(product.device_id) if card.mig else (),
        health=Health(None if "r550" in card.quirks else card.recovery_action),
        guests=tuple(
            Guest(
                v.uuid if card.mdevs else None,
                v.vm,
                v.type.id,
                v.guest_driver or None,
                v.licence_state,
            )
            for v in card.vgpus
            if v.open
        ),
    )
    enabled_vfs = len(card.vfs) if product.vf_count and "display-mode" not in card.quirks else None
    return Gpu(
        card.address,
        card.driver,
        enabled_vfs,
        vfs,
        hardware if readable else None,
        fault,
        int(product.device_id, 16),
        vfio=bool(card.vfs) and not card.mdevs,
        vf_driver=card.vf_driver if card.vfs and not card.mdevs else None,
        has_iommu="no-iommu" not in card.quirks,
        is_vga="display-mode" in card.quirks,
        nvml_error=GPU_IS_LOST if fault == "lost" else None,
        xids=tuple(card.xids),
    )
