"""When a re-slice can begin, has ended, must take another way, or must turn back."""

from collections.abc import Collection
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.intents import Drain, Intents, Reslice
from nova_mig.model.layout import Layout
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join import busy_slices, cards
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.join.state import JoinedHost
from nova_mig.rules.host.layouts import requests
from nova_mig.rules.slices import solver


def advance(result: HostState, refused: Collection[PciAddress | None]) -> Intents | None:
    """Takes the cards on which a step has just failed."""
    if (old := result.host.intents) is None:
        return None
    intents, known = old, result.view.cards
    for asked in old.reslices:
        card, failed = known.get(asked.card), asked.card in refused
        if card and cards.is_sliceable(card) and _has_ended(result, card, asked):
            intents = intents.with_(asked.card, None)
            intents = intents.with_vgpus(asked.card, asked.vgpus) if asked.vgpus else intents
        elif card and cards.is_sliceable(card):
            intents = intents.with_(asked.card, _next(result, card, asked, failed))
        elif failed:  # Or the goal would be taken up when the card is back.
            intents = intents.with_(asked.card, _back(asked, frozenset(asked.former or ()), True))
    for drain in old.drains:
        if (card := known.get(drain.card)) and (reslice := _after_the_drain(result, card, drain)):
            intents = intents.with_(drain.card, reslice)
    for gpu in result.host.gpus:
        if gpu.vfs and gpu.has_mdevs:  # Its driver has mdevs again.
            intents = intents.with_vgpus(gpu.address, None)
    return intents


def _after_the_drain(result: HostState, card: Card, drain: Drain) -> Reslice | None:
    if drain.toward is None or result.doubt or result.is_blind or not cards.is_sliceable(card):
        return None
    answer = requests.to_layout(result, card, solver.counts(drain.toward), drain.vgpu_type)
    return replace(answer, undrains=True, drain=drain) if isinstance(answer, Reslice) else None


def is_taken(view: JoinedHost, card: Card, asked: Reslice) -> bool:
    """Whether a server has come to a card that must be idle for the new layout."""
    return asked.needs_idle and bool(vfio.servers(view, card))


def _is_complete(result: HostState, card: Card) -> bool:
    assert card.hardware
    busy = busy_slices.of(result.view, result.allotted, card).busy
    return all(piece.complete or piece.place in busy for piece in card.hardware.slices)


def _has_ended(result: HostState, card: Card, asked: Reslice) -> bool:
    assert card.hardware
    reached = {piece.place for piece in card.hardware.slices} == set(asked.goal)
    return reached and _is_complete(result, card) and not is_taken(result.view, card, asked)


def _back(asked: Reslice, layout: Layout | None, refused: bool) -> Reslice | Drain | None:
    if asked.drain:  # A layout that the card has refused gets no second attempt.
        return replace(asked.drain, toward=None) if refused else asked.drain
    if asked.undrains:
        return Drain(asked.card, asked.goal, asked_by=asked.asked_by)
    if asked.former is None or layout is None:
        return None
    return Reslice(asked.card, solver.ordered(layout), None, asked_by=asked.asked_by)


def _next(result: HostState, card: Card, asked: Reslice, refused: bool) -> Reslice | Drain | None:
    layout, goal = busy_slices.of(result.view, result.allotted, card), frozenset(asked.goal)
    possible = {place for profile in layout.profiles for place in profile.places}
    if not possible.issuperset((*asked.goal, *(asked.former or ()))):
        return None  # Another card sits there now.
    if not (refused or is_taken(result.view, card, asked)):
        if layout.busy <= goal and layout.admits(goal):
            return asked
        if (other := layout.solve(solver.counts(goal))) is not None and layout.admits(other):
            return replace(asked, goal=solver.ordered(other))
    former = frozenset(asked.former or ())
    back = former if layout.busy <= former else layout.toward(solver.counts(former))
    if back is not None and not layout.admits(back):
        back = layout.for_servers(layout.busy)
    is_back = back == layout.now and _is_complete(result, card)
    return _back(asked, None if is_back else back, refused)
