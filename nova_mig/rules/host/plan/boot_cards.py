"""The mode, VFs and slices that each card needs after a reboot.

Safety rule 11: what servers and nova.conf need beats what was last seen.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.goals import BootGoals
from nova_mig.model.gpu import NvmlInfo, VgpuType
from nova_mig.model.last_seen import SeenCard
from nova_mig.model.layout import Layout
from nova_mig.model.step import Action, SliceOn, Step
from nova_mig.rules.host.join import awaited, busy_slices, cards
from nova_mig.rules.host.join.busy_slices import CardLayout
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.layouts import turn_on
from nova_mig.rules.host.plan import reslice
from nova_mig.rules.slices import notation, solver


def _serving(state: HostState) -> set[PciAddress]:
    """The cards that servers count on. One that has yet to be opened does not show its types."""
    view, host = state.view, state.host
    found = {host.card_of(mdev.vf) for mdev in host.last_seen.mdevs if mdev.uuid in view.named}
    found.update(lost.card.address for lost in state.allotted.missing if lost.card)
    found.update(offer.card.address for offer in view.offers if offer.provider.allocated)
    found.update(key for key, card in view.cards.items() if _servers_types(state, card))
    return found


def wanted(state: HostState) -> Iterator[tuple[Card, SeenCard]]:
    """The cards that a server, or nova.conf and the record, count on. Those of servers first."""
    view, last, serving = state.view, state.host.last_seen, _serving(state)
    records = {record.address: record for record in last.cards}
    for address, found in view.cards.items():
        if address not in records and (former := _at_another_address(state, found)):
            records[address] = replace(former, address=address)
    for address in sorted({*records, *serving}, key=lambda key: (key not in serving, key)):
        card = view.cards.get(address)
        if (
            card is None
            or card.gpu is None
            or card.state in (Readiness.FOREIGN, Readiness.UNSUPPORTED)
        ):
            continue
        # A card without VFs does not show whether the type without addresses would take it.
        kinds = {m.type for m in last.mdevs if view.host.card_of(m.vf) == address}
        mapped = card.state is not Readiness.UNMAPPED or view.mapping.default_type in kinds
        if address in serving or (mapped and not _is_emptied(state, card)):
            yield card, _as_intended(state, card, _corrected(state, card, records.get(address)))


def _at_another_address(state: HostState, card: Card) -> SeenCard | None:
    uuid = card.hardware.uuid if card.hardware else None
    return next((seen for seen in state.host.last_seen.cards if seen.uuid == uuid), None)


def to_restore(state: HostState, goals: BootGoals) -> list[tuple[Card, SeenCard]]:
    """Those of the wanted cards that restore_hardware leaves to us."""
    if goals.restore_hardware is False:
        return []
    serving = _serving(state)
    return [pair for pair in wanted(state) if goals.restore_hardware or pair[0].address in serving]


def _is_emptied(state: HostState, card: Card) -> bool:
    """By a drain. Without mdevs that is only a fence, and Nova must find the VFs at its start."""
    intents = state.host.intents
    return bool(intents and intents.drain(card.address) and card.has_mdevs)


def _as_intended(state: HostState, card: Card, record: SeenCard) -> SeenCard:
    """A re-slice or a drain would at once take away what the record has beyond it."""
    intents = state.host.intents
    if intents and (asked := intents.reslice(record.address)):
        may_be_claimed = state.is_blind and record.slices
        return record if may_be_claimed else replace(record, slices=asked.goal)
    return replace(record, slices=()) if _is_emptied(state, card) else record


def _servers_types(state: HostState, card: Card) -> list[VgpuType]:
    return [need.type for need in awaited.needs(state.view, state.allotted.missing, card)]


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


def still_starting(state: HostState, *, slices: bool) -> str | None:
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
    if ready and busy_slices.of(state.view, state.allotted, card).waiting:
        return False
    if not (lost and record.mig):
        return bool(ready or not record.slices)
    served = all(item.obstacle or item in state.allotted.restored for item in lost)
    return served and len(ready) >= len(record.slices)


def obstacles(state: HostState, goals: BootGoals) -> Iterator[tuple[PciAddress, str]]:
    """The cards that cannot get what they lack, each with why."""
    for card, record in to_restore(state, goals):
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
    layout = busy_slices.of(state.view, state.allotted, card)
    wanted = _layout(card.hardware, record, layout.needed)
    # Slices that someone else has made are that someone's layout, and change only for a server.
    if layout.now and not (card.address in state.host.half_made and wanted >= layout.now):
        yield from _for_servers(state, card, layout) if layout.waiting else ()
    else:
        yield from _creates(card, wanted)


def _creates(card: Card, layout: Layout) -> Iterator[Step]:
    assert card.hardware
    ready = {piece.place for piece in card.hardware.slices if piece.can_start}
    for place in solver.ordered(layout - ready):
        target = SliceOn(card.address, place)
        yield Step(Action.CREATE, target, "the boot has wiped it", host_only=True, rebuilds=True)


def _for_servers(state: HostState, card: Card, layout: CardLayout) -> Iterator[Step]:
    """Idle slices give way. Without fences only empty ones do, and only before Nova has started."""
    assert card.hardware
    wanted = layout.for_servers(layout.busy)
    if (
        not wanted >= layout.now
        and not (state.doubt or state.is_blind)
        and cards.is_sliceable(card)
    ):
        yield from reslice.to_layout(state, card, layout, wanted)
        return
    held = (card.hardware.type(vgpu.type) for vf in state.view.on(card) for vgpu in vf.actives)
    in_use = {kind.profile_id for kind in held if kind}
    may_go = state.host.nova.started_at is None and state.host.domains is not None
    fixed = {place for place in layout.now if place.profile_id in in_use or not may_go}
    wanted = layout.for_servers(layout.busy | fixed)
    for place in solver.ordered(layout.now - wanted):
        target = SliceOn(card.address, place)
        yield Step(Action.DESTROY, target, "a server needs its room", host_only=True)
    yield from _creates(card, wanted - layout.now)


def _layout(hardware: NvmlInfo, record: SeenCard, needed: Counter[int]) -> Layout:
    """The recorded one. If servers need other slices, those, and what still fits beside them."""
    recorded = frozenset(notation.as_now(place, hardware.profiles) for place in record.slices)
    if needed <= solver.counts(recorded):
        return recorded

    def solve(target: Counter[int]) -> Layout | None:
        return solver.solve(hardware.profiles, recorded, solver.NOTHING, target)

    target = Counter(needed)
    for profile in (solver.counts(recorded) - needed).elements():
        if solve(target + Counter([profile])) is not None:
            target[profile] += 1
    return solve(target) or solver.nearest(hardware.profiles, recorded, solver.NOTHING, target)
