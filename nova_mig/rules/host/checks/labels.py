"""Findings about the traits and aggregates by which flavors pick a VF."""

import functools
import operator
import shlex
from collections.abc import Iterator

from nova_mig.model.address import PciAddress
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.gpu import VgpuType
from nova_mig.model.labels import Labels
from nova_mig.model.step import Action
from nova_mig.rules.host.join import labelling, pools, type_names
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.join.state import VfState
from nova_mig.rules.words import count, some


def check(case: PlannedHost) -> Iterator[Finding]:
    had = {
        vf.address: vf.labels
        for vf in case.view.mdev_vfs.values()
        if vf.labels and vf.changeable and vf.reported_by_nova
    }
    # A flavor may need all that a provider has, or any one label.
    whole = list(dict.fromkeys(had.values()))
    every = functools.reduce(operator.or_, whole, Labels())
    single = [Labels(traits=frozenset([name])) for name in sorted(every.traits)]
    single += [Labels(aggregates=frozenset([name])) for name in sorted(every.aggregates)]
    needs: dict[tuple[PciAddress, ...], Labels] = {}
    for labels in (*whole, *single):
        needs.setdefault(tuple(vf for vf, own in had.items() if labels <= own), labels)
    for addresses, labels in needs.items():
        vfs = [case.view.vfs[address] for address in addresses]
        yield from _lost(case, labels, vfs) or _misplaced(case, labels, vfs)
    for vf in (case.view.vfs[address] for address in had):
        if vf.provider and vf.lost_labels and _has_a_slice(case, vf):
            yield Finding(
                "labels-lost",
                Severity.ERROR,
                vf.address,
                f"Nova has made the provider of {vf.address} anew, without {vf.lost_labels}. "
                "Flavors that need those cannot have it.",
                "nova-mig apply puts them back. To drop them, run nova-mig apply --forget-labels.",
                automatic=True,
                vfs=(vf.address,),
            )


def _has_a_slice(case: PlannedHost, vf: VfState) -> bool:
    """Once the plan is done."""
    return vf.address in case.allotted.granted or (vf.busy and vf.active is not None)


def _lost(case: PlannedHost, labels: Labels, vfs: list[VfState]) -> list[Finding]:
    """Only slices that exist count: those that these VFs could have, and that others have."""
    wanted = kept = 0
    others: list[VfState] = []
    for pool, kind in dict.fromkeys((pools.key(vf.card, vf.type), vf.type) for vf in vfs):
        own = [vf for vf in vfs if (pools.key(vf.card, vf.type), vf.type) == (pool, kind)]
        served = [v for v in case.view.on(own[0].card) if v.type == kind and _has_a_slice(case, v)]
        most, have = min(len(own), len(served)), sum(labels <= vf.labels for vf in served)
        wanted, kept = wanted + most, kept + min(most, have)
        others += [vf for vf in served if not labels <= vf.labels][: max(0, most - have)]
    if kept == wanted:
        return []
    bare = [vf for vf in vfs if not _has_a_slice(case, vf)]
    cause = f"No slice is left for {some([vf.address for vf in bare], 4)}"
    return [
        Finding(
            "labels-lost",
            Severity.WARNING if kept else Severity.ERROR,
            vfs[0].address,
            f"Flavors that need {labels} have {kept} of their {count(wanted, 'place')}. {cause}.",
            _to_mend(case, labels, vfs, others),
            vfs=tuple(vf.address for vf in bare),
        )
    ]


def _to_mend(case: PlannedHost, labels: Labels, vfs: list[VfState], others: list[VfState]) -> str:
    """Takes the VFs that have the slices."""
    if any(labelling.in_files(case.host, vf.address, vf.provider) for vf in vfs):
        accept = "take the VFs without a slice out of provider.yaml"
    elif all(vf.lost_labels or _has_a_slice(case, vf) for vf in vfs):
        accept = "run nova-mig apply --forget-labels"
    else:
        accept = "take the labels off the providers without a slice"
    fix = (
        f"Give those labels to {some([vf.address for vf in others], 4)} too, or add slices. To "
        f"accept the loss, {accept}."
    )
    if labels.aggregates or not all(vf.provider for vf in others):
        return fix
    commands = (
        shlex.join(
            [
                *("openstack", "resource", "provider", "trait", "set"),
                *(f"--trait={name}" for name in sorted({*vf.provider.traits, *labels.traits})),
                vf.provider.uuid,
            ]
        )
        for vf in others
        if vf.provider
    )
    return f"{fix} To give them, run: {' && '.join(commands)}"


def _misplaced(case: PlannedHost, labels: Labels, vfs: list[VfState]) -> list[Finding]:
    waiting = [vf for vf in vfs if case.plans(Action.PIN, vf.address) and not vf.can_hold]
    if not (waiting := [vf for vf in waiting if vf.labels and not (vf.active or vf.busy)]):
        return []
    return [
        Finding(
            "labels-lost",
            Severity.WARNING,
            waiting[0].address,
            f"Flavors that need {labels} cannot have {some([vf.address for vf in waiting], 4)}, "
            "since other VFs hold the slices.",
            "nova-mig apply gives them idle ones.",
            automatic=True,
            vfs=tuple(vf.address for vf in waiting),
        )
    ]


def check_names(case: PlannedHost) -> Iterator[Finding]:
    """A trait stays on its provider when the VF's type changes."""
    for vf in case.view.mdev_vfs.values():
        hardware = vf.card.hardware
        if not (vf.labels.traits and hardware and (kind := hardware.type(vf.type))) or vf.excluded:
            continue
        for trait in sorted(vf.labels.traits):
            named = type_names.named_in(hardware, trait)
            if named and kind not in named:
                in_file = trait in labelling.in_files(case.host, vf.address, vf.provider).traits
                yield _stale(vf, trait, kind, named[0], in_file)


def _stale(vf: VfState, trait: str, kind: VgpuType, named: VgpuType, in_file: bool) -> Finding:
    first = "Correct provider.yaml, and restart nova-compute. " if in_file else ""
    fix = f"{first}Take the trait off the provider, or map the VF to {named.id}."
    if vf.provider and trait in vf.provider.traits:
        kept = [f"--trait={name}" for name in vf.provider.traits if name != trait]
        verb = "set" if kept else "delete"
        words = ["openstack", "resource", "provider", "trait", verb, *kept, vf.provider.uuid]
        fix += f" To take it off, run: {shlex.join(words)}"
    return Finding(
        "trait-stale",
        Severity.WARNING,
        vf.address,
        f"{vf.address} is mapped to {kind.id} ({kind.short_name}), but has the trait {trait}, "
        f"which seems to name {named.short_name}. Flavors that require it get another size.",
        fix,
        vfs=(vf.address,),
    )
