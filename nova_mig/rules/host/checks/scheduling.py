"""Findings about what keeps the scheduler from the VFs that device_spec offers."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.gpu import Gpu
from nova_mig.model.pci import Alias, Pci
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.nova import pci


def check(case: PlannedHost) -> Iterator[Finding]:
    nova, tree = case.host.nova, case.host.tree
    config = nova.config.pci or Pci()
    offered = {
        (card.gpu, vf.resource_class): None
        for card in case.view.vfio_cards
        for vf in case.view.on(card)
        if card.gpu and vf.passthrough and not vf.excluded
    }
    if not offered:
        return
    yield from dict.fromkeys(f for gpu, name in offered for f in _aliases(config, gpu, name))
    # Where Placement still has the host's devices, pci-invalid says so.
    if config.in_placement and not (config.reported or (tree and tree.has_pci)):
        yield Finding(
            "pci-unreported",
            Severity.ERROR,
            config.specs[0].where,
            "With pci_in_placement the scheduler asks Placement for VFs, but report_in_placement "
            "is off. So no server can land on this host's vGPUs.",
            "Write report_in_placement = true in [pci], and restart nova-compute.",
        )
    if config.lacks_filter:
        yield filter_missing(config.lacks_filter)


def filter_missing(where: str) -> Finding:
    return Finding(
        "pci-filter-missing",
        Severity.WARNING,
        where,
        "enabled_filters lacks PciPassthroughFilter. If the scheduler runs with that, it can "
        "send a server to a host that has no VF for it.",
        "Add PciPassthroughFilter there, and restart nova-scheduler.",
    )


def _aliases(config: Pci, gpu: Gpu, name: str) -> Iterator[Finding]:
    """One that takes these VFs is enough. The others may be for other hosts' cards."""
    ids = pci.NVIDIA, gpu.device_id
    meant = [
        alias
        for alias in config.aliases
        if alias.resource_class == name or (alias.ids == ids and not config.reported)
    ]

    def fits(alias: Alias) -> bool:
        return all(asked in (None, own) for asked, own in zip(alias.ids, ids, strict=True))

    for alias in () if any(alias.takes_vfs and fits(alias) for alias in meant) else meant:
        if fits(alias):
            yield wrong_type(alias, name)
        else:
            own = f'"vendor_id": "{pci.NVIDIA:04x}", "product_id": "{gpu.device_id or 0:04x}"'
            yield _mismatch(alias, f"has other IDs than the VFs of {name}", own)


def wrong_type(alias: Alias, name: str) -> Finding:
    cause = f"has the device_type {alias.device_type}, but {name} is made of VFs"
    return _mismatch(alias, cause, '"device_type": "type-VF"')


def _mismatch(alias: Alias, cause: str, right: str) -> Finding:
    return Finding(
        "alias-mismatch",
        Severity.ERROR,
        alias.where,
        f"The alias {alias.name} {cause}. Nova refuses each of them, and finds no valid host.",
        f"Give it {right} for nova-api and each nova-compute, and restart those.",
    )
