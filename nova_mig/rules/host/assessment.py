"""From an observed host to its plan, its findings and its capacity. Every run goes through here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nova_mig.model.address import PciAddress
from nova_mig.model.finding import Capacity, Finding, Severity
from nova_mig.model.goals import NO_GOALS, Goals
from nova_mig.model.host import Host, Unchecked
from nova_mig.model.plan import Plan
from nova_mig.model.step import Step
from nova_mig.rules.host.checks import (
    config,
    gpus,
    guests,
    layouts,
    libvirt,
    managers,
    mdevs,
    memory,
    passthrough,
    providers,
    quirks,
    readiness,
    records,
    scheduling,
    servers,
    startup,
    unsafe,
    vfio_servers,
    vgpus,
)
from nova_mig.rules.host.checks import labels as label_checks
from nova_mig.rules.host.join import capacity, host_state
from nova_mig.rules.host.join.cards import Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.plan import draft, labels, policies, safety
from nova_mig.rules.host.plan.policies import Policy

Check = Callable[[PlannedHost], Iterable[Finding]]

_NEED_ONLY_FILES: tuple[Check, ...] = (
    config.check,
    quirks.check,
    readiness.check,
    guests.check,
    memory.check,
    managers.check,
    passthrough.check,
    scheduling.check,
    startup.check,
    layouts.check_declared,
    records.check,
    servers.check_at_boot,
)
_NEED_ALL_SYSTEMS: tuple[Check, ...] = (
    servers.check,
    providers.check_retired,
    providers.check_misnamed,
    layouts.check,
    libvirt.check,
    vgpus.check,
    vfio_servers.check,
)
_NEED_A_MAPPING: tuple[Check, ...] = (
    gpus.check,
    label_checks.check,
    label_checks.check_names,
    mdevs.check,
    providers.check,
    providers.check_unpublished,
)


@dataclass(frozen=True)
class Assessment(HostState):
    goals: Goals
    plan: Plan
    findings: tuple[Finding, ...]
    unjudged: tuple[Unchecked, ...] = ()  # Guests of which a forecast can say nothing.

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.plan.steps

    @cached_property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(found for found in self.findings if found.severity is Severity.ERROR)

    @cached_property
    def capacity(self) -> tuple[Capacity, ...]:
        return capacity.measure(self, list(self.view.cards.values()), list(self.view.vfs.values()))

    @cached_property
    def card_capacity(self) -> dict[PciAddress, tuple[Capacity, ...]]:
        return {
            address: capacity.measure(self, [card], self.view.on(card))
            for address, card in self.view.cards.items()
        }

    @cached_property
    def unchecked(self) -> tuple[Unchecked, ...]:
        cards = (
            Unchecked(card.address, card.reason)
            for card in self.view.cards.values()
            if card.state in (Readiness.UNREADABLE, Readiness.UNSUPPORTED)
        )
        return (*self.host.unchecked, *cards, *self.unjudged)


def assess(host: Host, goals: Goals = NO_GOALS, modes: Sequence[Policy] = ()) -> Assessment:
    state = host_state.join(host, goals)
    plan = draft.plan(state, goals)
    # Policies only hold steps back, so the checks already see all that the final plan wants.
    case = PlannedHost(state.trust, state.view, state.allotted, goals, plan.wanted)
    findings = [found for check in _checks(state) for found in check(case)]
    plan = draft.insert_early(plan, list(labels.plan(case, findings)))
    for policy in (policies.when_in_doubt, *modes):
        plan = policy(state, plan)
    plan = safety.enforce(state, goals, plan)
    findings = [*unsafe.check(plan), *_with_what_is_held(state, plan, findings)]
    findings.sort(key=lambda found: list(Severity).index(found.severity))
    return Assessment(state.trust, state.view, state.allotted, goals, plan, tuple(findings))


def under_driver(result: Assessment, version: str) -> Assessment:
    """With the guests that this driver on the host would break."""
    broken, unknown = guests.under_driver(result, version)
    return replace(result, findings=(*broken, *result.findings), unjudged=tuple(unknown))


def _checks(state: HostState) -> Iterator[Check]:
    yield from _NEED_ONLY_FILES
    if not state.is_blind:
        yield from _NEED_ALL_SYSTEMS
        if state.is_mapped:
            yield from _NEED_A_MAPPING


def _with_what_is_held(state: HostState, plan: Plan, findings: list[Finding]) -> Iterator[Finding]:
    """A finding is automatic only if nothing keeps apply from acting on it."""
    acted_on = {step.subject for step in plan.steps}
    unsafe_cards = {violation.card for violation in plan.violations}
    for found in findings:
        involved = {found.subject, *(state.host.card_of(vf) for vf in found.vfs)}
        blocker = "plan-unsafe" if involved & unsafe_cards else state.doubt and state.doubt.value
        goes_on = found.subject in acted_on or (found.vfs and acted_on.issuperset(found.vfs))
        if found.automatic and blocker and not goes_on:
            yield replace(found, automatic=False, fix=f"First clear {blocker}. Then {found.fix}")
        else:
            yield found
