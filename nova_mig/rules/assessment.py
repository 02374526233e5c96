"""From an observed host to its findings, its capacity and its plan."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.finding import Capacity, Finding, Severity
from nova_mig.model.host import Host, Unchecked
from nova_mig.model.step import Action, Step
from nova_mig.rules.case import Case
from nova_mig.rules.checks import (
    config,
    gpus,
    layouts,
    libvirt,
    managers,
    mdevs,
    memory,
    passthrough,
    providers,
    quirks,
    servers,
    vgpus,
)
from nova_mig.rules.frameworks import vfio
from nova_mig.rules.join import allotment, capacity
from nova_mig.rules.join.allotment import Allotment
from nova_mig.rules.join.cards import State
from nova_mig.rules.join.state import NO_MAPPING, View
from nova_mig.rules.nova import trust
from nova_mig.rules.nova.trust import Doubt
from nova_mig.rules.plan import repair, reslice

Check = Callable[[Case], Iterable[Finding]]

_NEED_ONLY_FILES: tuple[Check, ...] = (
    config.check,
    quirks.check,
    gpus.check_health,
    memory.check,
    managers.check,
    passthrough.check,
)
_NEED_ALL_SYSTEMS: tuple[Check, ...] = (
    servers.check,
    providers.check_retired,
    layouts.check,
    libvirt.check,
    vgpus.check,
)
_NEED_A_MAPPING: tuple[Check, ...] = (gpus.check_slices, mdevs.check, providers.check)


@dataclass(frozen=True)
class Assessment:
    view: View
    shares: Allotment
    doubt: Doubt | None
    findings: tuple[Finding, ...]
    capacity: tuple[Capacity, ...]
    card_capacity: dict[PciAddress, tuple[Capacity, ...]]
    unchecked: tuple[Unchecked, ...]
    steps: tuple[Step, ...]

    @property
    def host(self) -> Host:
        return self.view.host

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(found for found in self.findings if found.severity is Severity.ERROR)


def assess(host: Host, *, force: bool = False) -> Assessment:
    weighed = trust.weigh(host, force=force)
    view = View(host, weighed.mapping or NO_MAPPING)
    shares = allotment.share_out(view)
    mapped = weighed.mapping is not None
    # Safety rule 6: without libvirt or Placement, any VF may be busy.
    seen = host.domains is not None and host.tree is not None and host.intents is not None
    steps = repair.plan(view, shares) if seen and mapped else []
    typing = host.domains is not None and any(card.vfio for card in view.cards.values())
    fills = list(vfio.fills(view, steps or repair.plan(view, shares))) if typing else []
    case = Case(weighed, view, shares, tuple(steps or fills))
    if seen and not weighed.doubt:
        steps = reslice.amend(view, shares, steps)
    checks = _NEED_ONLY_FILES + _NEED_ALL_SYSTEMS * seen + _NEED_A_MAPPING * (seen and mapped)
    findings = [found for check in checks for found in check(case)]
    if weighed.doubt:
        steps = _in_spite_of(weighed.doubt, host, steps)
    if weighed.doubt or not seen:
        steps = [*fills, *(step for step in steps if not vfio.is_fill(step))]
    if weighed.doubt:
        findings = [_held_back(found, weighed.doubt, steps) for found in findings]
    if weighed.doubt or not seen:
        steps += reslice.on_new_cards(view, shares)
    order = list(Severity)
    return Assessment(
        view=view,
        shares=shares,
        doubt=weighed.doubt,
        findings=tuple(sorted(findings, key=lambda found: order.index(found.severity))),
        capacity=capacity.measure(view, shares, list(view.vfs.values()), mapped=mapped),
        card_capacity={
            address: capacity.measure(view, shares, view.on(card), mapped=mapped)
            for address, card in view.cards.items()
        },
        unchecked=host.unchecked + _unchecked_cards(view),
        steps=tuple(steps),
    )


def _in_spite_of(doubt: Doubt, host: Host, steps: list[Step]) -> list[Step]:
    if doubt is Doubt.RESTART:
        return list(filter(repair.needs_no_mapping, steps))
    if doubt is Doubt.RETURNED and host.nova.started_at is None:
        # Only a start of nova-compute clears this doubt, and a missing mdev can prevent that.
        restores = (step for step in steps if step.action is Action.RESTORE and not step.settle)
        return [replace(step, local=True) for step in restores]
    return []


def _held_back(finding: Finding, doubt: Doubt, steps: list[Step]) -> Finding:
    acted_on = {step.subject for step in steps}
    if not finding.automatic or finding.subject in acted_on or set() < set(finding.vfs) <= acted_on:
        return finding
    return replace(finding, automatic=False, fix=f"First clear {doubt.value}. Then {finding.fix}")


def _unchecked_cards(view: View) -> tuple[Unchecked, ...]:
    return tuple(
        Unchecked(card.address, card.reason)
        for card in view.cards.values()
        if card.state in (State.UNREADABLE, State.UNSUPPORTED)
    )
