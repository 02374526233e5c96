"""Findings about what libvirt cannot see or do."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.gpu import Gpu
from nova_mig.model.host import dotted, mdev_daemon
from nova_mig.model.step import Action
from nova_mig.rules.host.join.planned_host import PlannedHost

_TAKES_VENDOR_DRIVERS = 10_000_000


def too_old_for(gpu: Gpu, version: int | None) -> Finding | None:
    if gpu.vf_driver in (None, "vfio-pci") or version is None or version >= _TAKES_VENDOR_DRIVERS:
        return None
    return Finding(
        "libvirt-too-old",
        Severity.ERROR,
        gpu.address,
        f"The VFs of {gpu.address} have no mdevs and stay bound to {gpu.vf_driver}. libvirt "
        f"{dotted(version, parts=2)} starts no server on such a VF.",
        "Upgrade to libvirt 10.0 or later, or boot a kernel under which the driver has mdevs.",
    )


def check(case: PlannedHost) -> Iterator[Finding]:
    view, daemon = case.view, mdev_daemon(case.host.modular_libvirt)
    for card in view.cards.values():
        used = any((vf.passthrough or vf.type) and not vf.excluded for vf in view.on(card))
        if card.gpu and used and (found := too_old_for(card.gpu, view.host.libvirt_version)):
            yield found
    for mdev in filter(view.is_ours, view.host.mdevs):
        if mdev.active and mdev.vf and mdev.uuid in view.host.unlisted:
            automatic = any(case.plans(a, mdev.vf) for a in (Action.ANNOUNCE, Action.REMOVE))
            yield Finding(
                "mdev-unlisted",
                Severity.ERROR,
                mdev.vf,
                f"libvirt does not list the mdev {mdev.uuid} on {mdev.vf}, so Nova cannot count "
                "or use its slice.",
                f"nova-mig apply announces it again. If libvirt still misses it, restart {daemon}."
                if automatic
                else f"Restart {daemon}.",
                automatic=automatic,
                vfs=(mdev.vf,),
            )
