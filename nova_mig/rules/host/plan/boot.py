"""What to bring back after a reboot, with or without Placement."""

from collections import Counter
from collections.abc import Iterator, Sequence

from nova_mig.model.address import PciAddress
from nova_mig.model.goals import BootGoals
from nova_mig.model.plan import Held, Plan
from nova_mig.model.step import Action, Step
from nova_mig.rules.host.join import pools
from nova_mig.rules.host.join.cards import Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.join.pools import PoolKey
from nova_mig.rules.host.join.state import JoinedHost, VfState
from nova_mig.rules.host.plan import boot_cards, policies, repair


def plan(state: HostState, usual: Plan, goals: BootGoals) -> Plan:
    """The first phase that has steps left. The later ones are held, and are planned anew."""
    failed = {(step.action, step.key) for step in goals.failed}
    free = Counter({key: p.supply - len(p.mdevs) for key, p in state.allotted.pools.items()})
    spoilt = {policies.card_of(state.host, step) for step in goals.failed if step.vf}
    early = list(_rebuilding(state, goals, free, spoilt))
    phases = [*early, *_finishing(state, usual, free, spoilt)]
    due = [[step for step in phase if (step.action, step.key) not in failed] for phase in phases]
    steps = tuple(next(filter(None, due), []))
    rest = dict.fromkeys(step for phase in (usual.steps, *phases) for step in phase)
    later = (Held(step, "it comes later in the boot") for step in rest if step not in steps)
    return Plan(steps, (*usual.held, *later), interim=any(due[: len(early)]))


def _is_trusted(state: HostState) -> bool:
    return state.host.tree is not None and not state.doubt


def _rebuilding(
    state: HostState, goals: BootGoals, free: Counter[PoolKey], spoilt: set[PciAddress | None]
) -> Iterator[Sequence[Step]]:
    """Servers' mdevs, and the cards. Takes the cards on which a step has failed."""
    host = state.host
    cards = {
        card.address: list(boot_cards.steps(state, card, record))
        for card, record in boot_cards.to_restore(state, goals)
        if card.address not in spoilt
    }
    # The driver would give a restored mdev any slice of its profile, and so keep them all.
    giving_way = {s.vf for steps in cards.values() for s in steps if s.action is Action.DESTROY}
    # Beside a running Nova, only Placement knows which VFs are promised to other servers.
    if host.domains is not None and (host.nova.started_at is None or not _is_trusted(state)):
        yield [s for s in _restores(state, free) if policies.card_of(host, s) not in giving_way]
    # One card at a time, so that a slow one further on cannot use up these servers' time.
    yield from cards.values()


def _finishing(
    state: HostState, usual: Plan, free: Counter[PoolKey], spoilt: set[PciAddress | None]
) -> Iterator[Sequence[Step]]:
    """The repair or else the former pins, and then what would stop Nova."""
    host = state.host
    stopped, trusted = host.nova.started_at is None, _is_trusted(state)
    if host.domains is None or not (stopped or trusted):
        return
    steps = usual.steps if trusted or state.doubt else (*usual.steps, *_pins(state, free))
    steps = tuple(step for step in steps if not (stopped and _is_for_others(state, step)))
    yield policies.hold(
        state.view, Plan(steps), lambda step: policies.card_of(host, step) in spoilt, ""
    ).steps
    if stopped:
        yield list(_unstartable(state.view))


def _is_for_others(state: HostState, step: Step) -> bool:
    """The tool that keeps this card may run after us, and its fence would last without an agent."""
    card = state.view.cards.get(step.vf) if step.vf and step.action is Action.FENCE else None
    if card is None or card.has_mdevs or card.state is not Readiness.NOT_READY:
        return False
    return not any(vf.type for vf in state.view.on(card))


def _take(free: Counter[PoolKey], vf: VfState, kind: str) -> bool:
    key = pools.key(vf.card, kind)
    if key is None or free[key] <= 0:
        return False
    free[key] -= 1
    return True


def _restores(state: HostState, free: Counter[PoolKey]) -> Iterator[Step]:
    for lost in state.allotted.missing:
        if lost.vf and lost.type and not lost.obstacle and _take(free, lost.vf, lost.type):
            mdev = repair.as_nova_stores(state.view, lost.vf, lost.uuid, lost.type)
            yield Step(Action.RESTORE, mdev, f"server {lost.domain.uuid} names it", host_only=True)


def _pins(state: HostState, free: Counter[PoolKey]) -> Iterator[Step]:
    """The idle mdevs that the host had. None may stand where a server's has yet to come back."""
    view = state.view
    if any(lost.vf is None for lost in state.allotted.missing):
        return
    waiting = {lost.card.address for lost in state.allotted.missing if lost.card}
    taken = view.named | {mdev.uuid for mdev in view.host.mdevs if mdev.active}
    counted = Counter(mdev.type for mdev in view.host.mdevs if mdev.active)
    filled: set[PciAddress] = set()
    former = [(m.uuid, m.vf, m.type) for m in view.host.mdevs]
    former += [(m.uuid, m.vf, m.type) for m in view.host.last_seen.mdevs]
    for uuid, address, kind in former:
        vf = view.mdev_vfs.get(address) if address else None
        if vf is None or vf.is_card:
            continue
        if vf.address in filled or vf.card.address in waiting or uuid in taken:
            continue
        fits = (
            vf.changeable and vf.reported_by_nova and vf.type == kind and not (vf.busy or vf.active)
        )
        room = counted[kind] < view.mapping.caps.get(kind, counted[kind] + 1)
        if fits and room and _take(free, vf, kind):
            taken.add(uuid)
            filled.add(vf.address)
            counted[kind] += 1
            mdev = repair.as_nova_stores(view, vf, uuid, kind)
            yield Step(Action.PIN, mdev, "it was there before the boot", host_only=True)


def _unstartable(view: JoinedHost) -> Iterator[Step]:
    """From Nova 30, one inactive definition that cannot start stops nova-compute."""
    for mdev in filter(view.cannot_start, view.host.mdevs):
        yield Step(Action.UNDEFINE, mdev, "it cannot start, and no domain names it", host_only=True)
