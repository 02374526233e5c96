"""The mode, VFs and slices that each card needs after a reboot.

Safety rule 11: what servers and nova.conf need beats what was last seen.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import NvmlInfo, VgpuType
from nova_mig.model.last_seen import SeenCard
from nova_mig.model.layout import Layout
from nova_mig.model.step import Action, SliceOn, Step
from nova_mig.rules.join import cards
from nova_mig.rules.join.cards import Card, State
from nova_mig.rules.join.host_state import HostState
from nova_mig.rules.layouts import notation, solver
from nova_mig.rules.plan import turn_on


def wanted(state: HostState) -> Iterator[tuple[Card, SeenCard]]:
    """The cards that a server, or nova.conf and the record, count on. Those of servers first."""
    view, last = state.view, state.host.last_seen
    serving = {view.host.card_of(mdev.vf) for mdev in last.mdevs if mdev.uuid in view.named}
    serving.update(lost.vf.card.address for lost in state.allotted.missing if lost.vf)
    records = {record.address: record for record in last.cards}
    for address in sorted({*records, *serving}, key=lambda key: (key not in serving, key)):
        card = view.cards.get(address)
        if card is None or card.gpu is None or card.state in (State.FOREIGN, State.UNSUPPORTED):
            continue
        # A card without VFs does not show whether the type without addresses would take it.
        kinds = {m.type for m in last.mdevs if view.host.card_of(m.vf) == address}
        mapped = card.state is not State.UNMAPPED or view.mapping.default_type in kinds
        if address in serving or (mapped and not _is_emptied(state, card)):
            yield card, _as_intended(state, card, _corrected(state, card, records.get(address)))


def _is_emptied(state: HostState, card: Card) -> bool:
    """By a drain. Without mdevs that is only a fence, and Nova must find the VFs at its start."""
    intents = state.host.intents
    return bool(intents and intents.drain(card.address) and card.framework.provider_per_vf)


def _as_intended(state: HostState, card: Card, record: SeenCard) -> SeenCard:
    """A re-slice or a drain would at once take away what the record has beyond it."""
    intents = state.host.intents
    if intents and (asked := intents.reslice(record.address)):
        return replace(record, slices=asked.goal)
    return replace(record, slices=()) if _is_emptied(state, card) else record


def _servers_types(state: HostState, card: Card) -> list[VgpuType]:
    names = [lost.type for lost in state.allotted.missing if lost.vf and lost.vf.card is card]
    names += [m.type for vf in state.view.on(card) for m in vf.actives if vf.busy]
    return list(filter(None, map(card.hardware.type, names))) if card.hardware else []


def _corrected(state: HostState, card: Card, record: SeenCard | None) -> SeenCard:
    """The record, as far as it is of this card and agrees with servers and nova.conf on MIG."""
    if card.hardware is None:
        return record or SeenCard(card.address, "", ())
    if record is None or record.name != card.hardware.name:
        is_parent = any(vf.address == card.address for vf in state.view.on(card))
        record = SeenCard(card.address, card.hardware.name, (), False, not is_parent)
    # The type without addresses shows on no VF until the card has its VFs again.
    names = (*(vf.type for vf in state.view.on(card)), state.view.mapping.default_type)
    mapped = filter(None, map(card.hardware.type, names))
    modes = {kind.profile_id is not None for kind in _servers_types(state, card) or mapped}
    if not modes or record.mig in modes:
        return record
    return replace(record, mig=not record.mig, slices=())


def awaited(state: HostState, *, slices: bool) -> str | None:
    """What is still starting, as far as can be told. With slices, others make those too."""
    if state.host.domains is None:
        return "libvirt"
    for card, record in wanted(state):
        gpu = card.gpu
        if gpu is None or gpu.driver not in (None, cards.DRIVER):
            continue
        # A T4 has no VFs to wait for, and is a parent once the vGPU manager has taken it up.
        unregistered = gpu.has_typeless_vfs or not (record.needs_vfs or gpu.vfs)
        if gpu.driver is None or gpu.fault or unregistered:
            return f"the driver of {card.address}"
        if slices and not (gpu.vfs and _has_enough(state, card, record)):
            return f"the VFs and slices of {card.address}"
    return None


def _has_enough(state: HostState, card: Card, record: SeenCard) -> bool:
    ready = [piece for piece in card.hardware.slices if piece.can_start] if card.hardware else []
    lost = [item for item in state.allotted.missing if item.vf and item.vf.card is card]
    if not (lost and record.mig):
        return bool(ready or not record.slices)
    served = all(item.obstacle or item in state.allotted.restored for item in lost)
    return served and len(ready) >= len(record.slices)


def obstacles(state: HostState) -> Iterator[tuple[PciAddress, str]]:
    """The cards that cannot get what they lack, each with why."""
    for card, record in wanted(state):
        if card.gpu and card.hardware and record.needs_vfs:
            lacks = card.gpu.awaits_vfs or (record.mig and not card.hardware.mig)
            if lacks and (why := turn_on.obstacle(state, card)):
                yield card.address, why


def steps(state: HostState, card: Card, record: SeenCard) -> Iterator[Step]:
    """MIG mode and VFs if it lacks those. Only then does the driver list the profiles."""
    if not (card.gpu and card.hardware and record.needs_vfs):
        return
    first = turn_on.steps(state, card, "the boot has wiped it", mig=record.mig)
    yield from (replace(step, host_only=True) for step in first)
    if not (record.mig and card.hardware.mig and card.gpu.vfs):
        return
    layout = _layout(card.hardware, record, _servers_types(state, card))
    present = {piece.place: piece for piece in card.hardware.slices}
    # Slices that someone else has made are that someone's layout, and get no additions.
    if present and not (card.address in state.host.half_made and layout.issuperset(present)):
        return
    for place in solver.ordered(layout):
        if place not in present or not present[place].can_start:
            target = SliceOn(card.address, place)
            yield Step(
                Action.CREATE, target, "the boot has wiped it", host_only=True, rebuilds=True
            )


def _layout(hardware: NvmlInfo, record: SeenCard, servers: list[VgpuType]) -> Layout:
    """The recorded one. If servers need other slices, those, and what still fits beside them."""
    recorded = frozenset(notation.as_now(place, hardware.profiles) for place in record.slices)
    needed: Counter[int] = Counter()
    sizes = Counter((kind.profile_id, hardware.size(kind), kind.per_slice) for kind in servers)
    for (profile, _, per_slice), number in sizes.items():
        if profile is not None:
            needed[profile] += math.ceil(number / per_slice)
    if needed <= solver.counts(recorded):
        return recorded

    def solve(target: Counter[int]) -> Layout | None:
        return solver.solve(hardware.profiles, recorded, solver.NOTHING, target)

    for profile in (solver.counts(recorded) - needed).elements():
        if solve(needed + Counter([profile])) is not None:
            needed[profile] += 1
    return solve(needed) or solver.nearest(hardware.profiles, recorded, solver.NOTHING, needed)
