"""Findings about what libvirt cannot see."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.host import mdev_daemon
from nova_mig.model.step import Action
from nova_mig.rules.host.join.planned_host import PlannedHost


def check(case: PlannedHost) -> Iterator[Finding]:
    view, daemon = case.view, mdev_daemon(case.host.modular_libvirt)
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
