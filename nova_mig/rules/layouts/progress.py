"""When a re-slice has ended, must take another way, or must turn back."""

from collections.abc import Collection
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.layout import Drain, Intents, Layout, Reslice
from nova_mig.rules.join import busy_slices, cards
from nova_mig.rules.join.cards import Card
from nova_mig.rules.join.host_state import HostState
from nova_mig.rules.layouts import solver


def advance(result: HostState, refused: Collection[PciAddress | None]) -> Intents | None:
    """Takes the cards on which a step has just failed."""
    intents = result.host.intents
    for asked in intents.reslices if intents else ():
        assert intents
        card = result.view.cards.get(asked.card)
        if card and cards.is_sliceable(card):
            intents = intents.with_(asked.card, _next(result, card, asked, asked.card in refused))
        elif asked.card in refused:  # Or the goal would be taken up when the card is back.
            intents = intents.with_(asked.card, _back(asked, frozenset(asked.former or ())))
    return intents


def _back(asked: Reslice, layout: Layout | None) -> Reslice | Drain | None:
    if asked.undrains:
        return Drain(asked.card, asked.goal)
    if asked.former is None or layout is None:
        return None
    return Reslice(asked.card, solver.ordered(layout), None)


def _next(result: HostState, card: Card, asked: Reslice, refused: bool) -> Reslice | Drain | None:
    assert card.hardware
    room, goal = busy_slices.of(result.view, result.allotted, card), frozenset(asked.goal)
    possible = {place for profile in room.profiles for place in profile.places}
    if not possible.issuperset((*asked.goal, *(asked.former or ()))):
        return None  # Another card sits there now.
    complete = all(s.complete or s.place in room.busy for s in card.hardware.slices)
    if room.now == goal and complete:
        return None
    if not refused and room.busy <= goal:
        return asked
    if not refused and (other := room.solve(solver.counts(goal))) is not None:
        return replace(asked, goal=solver.ordered(other))
    former = frozenset(asked.former or ())
    back = former if room.busy <= former else room.toward(solver.counts(former))
    return _back(asked, None if back == room.now and complete else back)
