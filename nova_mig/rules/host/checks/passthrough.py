"""Findings about what [pci] device_spec offers."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.pci import LIVE_MIGRATABLE, DeviceSpec
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.join.state import VfState
from nova_mig.rules.nova import pci
from nova_mig.rules.words import count, some

_GENERATE = "nova-mig config generate prints the lines."


def check(case: PlannedHost) -> Iterator[Finding]:
    nova = case.view.host.nova
    for card in case.view.cards.values():
        if card.gpu and card.state is not Readiness.FOREIGN:
            vfs = case.view.on(card)
            offered = [vf for vf in vfs if vf.passthrough and vf.available is not None]
            if spec := pci.spec_for(nova.config, nova.release, card.gpu, card.address):
                yield from _whole(card, spec, vfs)
            elif both := [vf for vf in offered if vf.type and vf.has_mdevs]:
                yield _both_ways(card, both)
            if nova.config.pci and nova.config.pci.reported:
                yield from _mixed(card, offered, nova.release)
            if not card.has_mdevs:
                yield from _managed(card, offered, nova.release)


def _where(vfs: list[VfState]) -> str:
    return some(list(dict.fromkeys(vf.passthrough.where for vf in vfs if vf.passthrough)), 3)


def _whole(card: Card, spec: DeviceSpec, vfs: list[VfState]) -> Iterator[Finding]:
    if parts := [vf for vf in vfs if (vf.type and card.gpu and card.gpu.vfs) or vf.active]:
        yield Finding(
            "double-booked",
            Severity.ERROR,
            card.address,
            f"{spec.where} offers the whole of {card.address} for passthrough, and its vGPUs are "
            "in use or on offer too. A server that gets the card takes it from under them.",
            "Take the card out of device_spec. Its address, or only its IDs, match the card and "
            f"all its VFs. {'' if card.has_mdevs else _GENERATE}".strip(),
            vfs=tuple(vf.address for vf in parts),
        )


def _both_ways(card: Card, vfs: list[VfState]) -> Finding:
    return Finding(
        "double-booked",
        Severity.ERROR,
        card.address,
        f"{_where(vfs)} offers {some([vf.address for vf in vfs], 4)} for passthrough, and "
        "nova.conf offers an mdev there too. Two servers can be given one VF.",
        "Take each VF out of device_spec, or out of the mapping.",
        vfs=tuple(vf.address for vf in vfs),
    )


def _mixed(card: Card, vfs: list[VfState], release: int | None) -> Iterator[Finding]:
    assert card.gpu
    specs = [vf.passthrough for vf in vfs if vf.passthrough]
    classes = sorted({pci.class_of(spec, card.gpu) for spec in specs})
    tags = {LIVE_MIGRATABLE} if (release or pci.TAG_AS_TRAIT) < pci.TAG_AS_TRAIT else set()
    if len(classes) > 1 or len({frozenset(spec.traits) - tags for spec in specs}) > 1:
        what = " and ".join(classes) if len(classes) > 1 else "different traits"
        yield Finding(
            "pci-classes-mixed",
            Severity.ERROR,
            card.address,
            f"{_where(vfs)} gives the VFs of {card.address} {what}. They share one provider, so "
            "nova-compute does not start like this.",
            "Give all the VFs of a card one resource_class and one set of traits, and so one type.",
        )


def _managed(card: Card, vfs: list[VfState], release: int | None) -> Iterator[Finding]:
    old = (release or pci.UNMANAGED) < pci.UNMANAGED
    if wrong := [vf for vf in vfs if vf.passthrough and (old or vf.passthrough.managed)]:
        yield Finding(
            "vf-managed",
            Severity.ERROR,
            card.address,
            f"Nova has libvirt bind {count(len(wrong), 'VF')} of {card.address} to vfio-pci, which "
            "takes the vGPU away as a server starts.",
            f"Upgrade to Nova {pci.UNMANAGED} (2025.1), the first that can leave it as it is."
            if old
            else f'Add "managed": "no" at {_where(wrong)}, and restart nova-compute.',
            vfs=tuple(vf.address for vf in wrong),
        )
