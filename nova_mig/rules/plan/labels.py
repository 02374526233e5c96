"""The traits and aggregates that the agent keeps on providers."""

from collections.abc import Collection, Iterator, Mapping

from nova_mig.model.address import PciAddress
from nova_mig.model.labels import NO_LABELS, OUR_PREFIX, VERIFIED, Labels
from nova_mig.model.placement import Provider
from nova_mig.model.step import Action, Step
from nova_mig.rules.assessment import Assessment
from nova_mig.rules.join.cards import State
from nova_mig.rules.join.state import VfView
from nova_mig.rules.layouts import notation

_MAX_TRAIT = 255


def trait(kind: str, name: str) -> str:
    return f"{OUR_PREFIX}{kind}_{notation.as_class(name)}"[:_MAX_TRAIT]


def plan(
    result: Assessment, listed: Mapping[str, Labels], own: bool, given_up: Collection[PciAddress]
) -> Iterator[Step]:
    """Takes the operator's labels by type, and whether ours are wanted."""
    if result.host.tree is None:
        return
    known = result.host.domains is not None and not result.doubt
    spoken_for = {step.vf for step in result.steps if step.action in (Action.RETIRE, Action.LABEL)}
    for vf in result.view.vfs.values():
        if not vf.provider or vf.excluded or vf.address in spoken_for:
            continue
        has = Labels(frozenset(vf.provider.traits), frozenset(vf.provider.aggregates or ()))
        ours = Labels(frozenset(name for name in has.traits if name.startswith(OUR_PREFIX)))
        if not own:
            wanted = NO_LABELS
        elif known and vf.card.state is not State.UNREADABLE:
            wanted = _ours(result, vf)
        else:
            lapsed = Labels(frozenset([VERIFIED] if vf.card.address in given_up else []))
            wanted = ours - lapsed
        managed = ours
        if known and vf.type and vf.right_class:
            wanted |= listed.get(vf.type, NO_LABELS)
            for labels in listed.values():  # A VF that has changed its type keeps its provider.
                managed |= labels
        if step := _step(vf.provider, wanted - has, (has & managed) - wanted):
            yield step


def _step(provider: Provider, added: Labels, dropped: Labels) -> Step | None:
    parts = [f"it lacks {added}"] * bool(added) + [f"it must lose {dropped}"] * bool(dropped)
    reason = ", and ".join(parts)
    return Step(Action.LABEL, provider, reason, added=added, dropped=dropped) if parts else None


def _ours(result: Assessment, vf: VfView) -> Labels:
    """Verified means that a server sent there now would get the slice that nova.conf promises."""
    pool, hardware = result.shares.pool(vf, vf.type), vf.card.hardware
    if not (pool and hardware and vf.card.state is State.READY and vf.right_class):
        return NO_LABELS
    holds = vf.active is not None and vf.active.type == vf.type
    if vf.is_card and vf.provider:  # It has no pins.
        holds = 0 < vf.provider.capacity <= vf.can_hold
    backed = not pool.has_unbacked and all(piece.can_start or piece.mdev for piece in pool.slices)
    stays = not any(s.action is Action.REMOVE and s.vf == vf.address for s in result.steps)
    faulty = any(vf.address in finding.vfs for finding in result.errors)
    if not (holds and backed and stays) or faulty or vf.drained:
        return NO_LABELS
    traits = [VERIFIED, trait("CARD", hardware.name), trait("PROFILE", pool.name)]
    if pool.size and (kind := hardware.type(vf.type)):
        slices = next((p.max_count for p in hardware.profiles if p.id == kind.profile_id), 1)
        traits.append(trait("SHARE", f"1 of {kind.per_slice * slices}"))
    return Labels(frozenset(traits))
