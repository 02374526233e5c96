"""Findings about what stops nova-compute in [pci] and in provider.yaml."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.pci import DeviceSpec, Pci
from nova_mig.rules.host.checks.spelling import Quirk
from nova_mig.rules.host.join import provider_files
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.nova import migration, pci

_NEWEST = 999  # An unknown release is taken for the strictest.


def check(case: PlannedHost) -> Iterator[Finding]:
    nova = case.host.nova
    config, release = nova.config.pci or Pci(), nova.release or _NEWEST
    for where, cause, fix in dict.fromkeys(_in_pci(case, config, release)):
        message = f"{cause}. That keeps nova-compute from starting."
        yield Finding("pci-invalid", Severity.ERROR, where, message, fix)
    repeats = "repeats the name of another, which pci_in_placement does not allow"
    faults = [(f.where, f.cause, f.fix) for f in config.alias_faults]
    faults += [(where, repeats, "Have each alias once.") for where in config.repeated_aliases]
    for where, cause, fix in faults:
        stops = release >= pci.CHECKS_ALIASES
        cost = "That keeps" if stops else f"From Nova {pci.CHECKS_ALIASES} on, that keeps"
        severity = Severity.ERROR if stops else Severity.WARNING
        message = f"This alias {cause}. {cost} nova-compute from starting."
        yield Finding("pci-invalid", severity, where, message, fix)
    yield from _in_provider_files(case)


def _in_pci(case: PlannedHost, config: Pci, release: int) -> Iterator[Quirk]:
    host = case.host
    reported = config.reported and release >= pci.DEVICE_SPEC
    for where in config.by_devname if reported else ():
        cause = "This line names a device by devname, which report_in_placement does not allow"
        yield where, cause, "Name it by its address."
    if host.tree and host.tree.has_pci and not config.reported and release >= pci.DEVICE_SPEC:
        yield (
            host.nova.files[0] if host.nova.files else "nova.conf",
            "Placement has PCI devices of this host, but report_in_placement is off",
            "Write in [pci]: report_in_placement = true",
        )
    too_old = [lack for lack in migration.lacking_for_the_tag(host) if lack.has]
    for spec in config.specs:
        has_tag = spec.live_migratable is not None and release >= pci.UNMANAGED
        if has_tag and too_old:
            cause = f"This line has live_migratable, but it takes {too_old[0]}"
            yield spec.where, cause, "Remove the tag."
        if spec.one_time_use and not reported and release >= pci.ONE_TIME_USE:
            cause = "This line has one_time_use, which needs report_in_placement"
            yield spec.where, cause, "Turn that on, or remove the tag."
    for gpu in host.gpus:
        whole = pci.spec_for(host.nova.config, release, gpu, gpu.address)
        vfs = [vf.address for vf in gpu.vfs if vf.address != gpu.address]
        parts = list(filter(None, (pci.spec_for(host.nova.config, release, gpu, v) for v in vfs)))
        if reported:
            yield from _of_a_reported_card(gpu.address, whole, parts, release)
        if whole and whole.remote_managed:
            cause = f"This line calls {gpu.address} remote_managed, which is for network cards"
            yield whole.where, cause, "Remove the tag."


def _of_a_reported_card(
    card: str, whole: DeviceSpec | None, parts: list[DeviceSpec], release: int
) -> Iterator[Quirk]:
    if whole and parts:
        cause = f"device_spec offers both {card} and its VFs, which Placement cannot show"
        yield whole.where, cause, "Name each VF by its own address, or turn the card's VFs off."
    for spec in parts if release >= pci.ONE_TIME_USE else ():
        if spec.one_time_use is not None:
            yield spec.where, "This line gives a VF one_time_use", "Remove the tag, even if false."


def _in_provider_files(case: PlannedHost) -> Iterator[Finding]:
    files = case.host.nova.provider_files
    for mistake in files.mistakes:
        message = (
            f"Nova rejects this file: {mistake.cause}. That keeps nova-compute from starting, and "
            "nova-mig from knowing its traits."
        )
        yield Finding(
            "provider-config-invalid", Severity.ERROR, mistake.where, message, mistake.fix
        )
    for where, cause, fix in _conflicts(case):
        message = f"{cause}. Every update of Placement by nova-compute fails on that."
        yield Finding("provider-config-conflict", Severity.ERROR, where, message, fix)
    for path in files.ignored:
        message = "Nova reads only files whose names end in .yaml, so this one has no effect."
        yield Finding("config-ignored", Severity.ERROR, path, message, "Rename it, or remove it.")


def _conflicts(case: PlannedHost) -> Iterator[Quirk]:
    host, view = case.host, case.view
    known = [(host.tree.root_name, host.tree.root_uuid, "")] if host.tree else []
    known += [
        (
            provider_files.name_of(host, vf.address),
            vf.provider.uuid if vf.provider else "",
            vf.resource_class,
        )
        for vf in view.mdev_vfs.values()
        if vf.type
    ]
    known += [(p.name, p.uuid, name) for p in view.pci_providers.values() for name in p.classes]
    for name, uuid, resource_class in known if host.nova.provider_files.entries else ():
        entries = provider_files.entries_for(host, name, uuid)
        if len(entries) > 1:
            yield entries[1].file, f"{name} has an entry by name and one by UUID", "Join the two."
        for entry in (entry for entry in entries if resource_class in entry.classes):
            cause = f"It gives {name} an inventory of {resource_class}, which is Nova's own there"
            yield entry.file, cause, "Remove that inventory."
