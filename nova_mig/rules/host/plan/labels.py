"""The traits and aggregates that the agent keeps on providers, and those that we give back."""

import functools
from collections.abc import Iterable, Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.labels import HELD, NO_LABELS, OUR_PREFIX, VERIFIED, Labels
from nova_mig.model.placement import Provider
from nova_mig.model.step import Action, Step
from nova_mig.rules.channel import holds
from nova_mig.rules.host.join.cards import Readiness
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.join.state import VfState
from nova_mig.rules.host.layouts import held
from nova_mig.rules.slices import notation

_MAX_TRAIT = 255


@functools.lru_cache(1024)
def trait(kind: str, name: str) -> str:
    return f"{OUR_PREFIX}{kind}_{notation.as_class(name)}"[:_MAX_TRAIT]


def plan(result: PlannedHost, findings: Iterable[Finding]) -> Iterator[Step]:
    """Takes the other planners' findings: a VF with an error is not verified."""
    yield from _given_back(result)
    yield from _kept(result, findings)


def _given_back(result: PlannedHost) -> Iterator[Step]:
    """Safety rule 12. Not at boot: no server may wait for it, and Nova has made no provider."""
    if result.doubt or result.is_blind or result.goals.boot:
        return
    for vf in result.view.vfs.values():
        if vf.provider and vf.lost_labels and not vf.excluded:
            reason = f"its former provider had {vf.lost_labels}"
            yield Step(Action.LABEL, vf.provider, reason, added=vf.lost_labels, gives_back=True)


def _kept(result: PlannedHost, findings: Iterable[Finding]) -> Iterator[Step]:
    goals = result.goals.labels
    if goals is None or result.host.tree is None:
        return
    listed, own, given_up = goals.by_type, goals.own, result.goals.overdue.unreadable
    known = result.host.domains is not None and not result.doubt
    # In doubt, the other steps are held back.
    steps = () if result.doubt else result.steps
    spoken_for = {step.vf for step in steps if step.action in (Action.RETIRE, Action.LABEL)}
    faulty = {vf for found in findings if found.severity is Severity.ERROR for vf in found.vfs}
    keys = dict(held.projects_vfs(result)) if result.goals.layouts.accepts_wishes else {}
    for vf in result.view.vfs.values():
        if not vf.provider or vf.excluded or vf.address in spoken_for:
            continue
        has = Labels(frozenset(vf.provider.traits), frozenset(vf.provider.aggregates or ()))
        ours = Labels(frozenset(name for name in has.traits if name.startswith(OUR_PREFIX)))
        if not own:
            wanted = NO_LABELS
        elif known and vf.card.state is not Readiness.UNREADABLE:
            wanted = NO_LABELS if vf.address in faulty else _ours(result, vf)
        else:
            lapsed = Labels(frozenset([VERIFIED] if vf.card.address in given_up else []))
            wanted = ours - lapsed
        wanted = _with_its_hold(result, vf, wanted, keys.get(vf.address), is_known=known)
        managed = ours
        if known and vf.type and vf.right_class:
            wanted |= listed.get(vf.type, NO_LABELS)
            for labels in listed.values():  # A VF that has changed its type keeps its provider.
                managed |= labels
        if step := _step(vf.provider, wanted - has, (has & managed) - wanted):
            yield step


def _with_its_hold(
    result: PlannedHost, vf: VfState, wanted: Labels, key: int | None, *, is_known: bool
) -> Labels:
    """While the card cannot be judged, a VF stays its project's for as long as that has a hold."""
    assert vf.provider
    if not (is_known and vf.card.state is Readiness.READY):
        had = holds.key_in(vf.provider.traits)
        key = had if any(hold.key == had for hold in held.on(result, vf.card)) else None
    others = frozenset(name for name in wanted.traits if not name.startswith(HELD))
    return Labels(others | holds.traits_of(key) if key else others, wanted.aggregates)


def _step(provider: Provider, added: Labels, dropped: Labels) -> Step | None:
    parts = {"it lacks": added, "it must lose": dropped}
    reason = ", and ".join(f"{words} {labels}" for words, labels in parts.items() if labels)
    return Step(Action.LABEL, provider, reason, added=added, dropped=dropped) if reason else None


def _ours(result: PlannedHost, vf: VfState) -> Labels:
    """Verified means that a server sent there now would get the slice that nova.conf promises."""
    pool, hardware = result.allotted.pool(vf, vf.type), vf.card.hardware
    if not (pool and hardware and vf.card.state is Readiness.READY and vf.right_class):
        return NO_LABELS
    holds = vf.active is not None and vf.active.type == vf.type
    if vf.is_card and vf.provider:  # It has no pins.
        holds = 0 < vf.provider.capacity <= vf.can_hold
    backed = not pool.has_unbacked and all(piece.can_start or piece.mdev for piece in pool.slices)
    is_shut = vf.drained or vf.card.closed
    if not (holds and backed) or result.plans(Action.REMOVE, vf.address) or is_shut:
        return NO_LABELS
    traits = [VERIFIED, trait("CARD", hardware.name), trait("PROFILE", pool.name)]
    if pool.size and (kind := hardware.type(vf.type)):
        slices = next((p.max_count for p in hardware.profiles if p.id == kind.profile_id), 1)
        traits.append(trait("SHARE", f"1 of {kind.per_slice * slices}"))
    return Labels(frozenset(traits))
