"""What a host makes of the drains that vacate and reopen ask for through Placement."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import VACATED, VACATED_CARD, DrainAnswer, DrainWish
from nova_mig.model.goals import LayoutGoals
from nova_mig.model.intents import Drain, Intents, Reslice
from nova_mig.rules.channel import drains
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.layouts import requests, turn_on
from nova_mig.rules.host.layouts.requests import Refusal


@dataclass(frozen=True)
class Verdict:
    card: PciAddress
    wish: DrainWish
    answer: DrainAnswer
    is_due: bool = False  # The card is now to get the intent.
    intent: Drain | Reslice | None = None


def verdicts(result: HostState, goals: LayoutGoals) -> Iterator[Verdict]:
    host = result.host
    for provider in host.tree.posts if host.tree else ():
        wish, card = (
            drains.wish_of(provider, host.observed_at),
            result.view.cards.get(provider.card),
        )
        if not (wish and card):
            continue
        if not goals.accepts_drains:
            found: DrainAnswer | Drain | Reslice | None = DrainAnswer.NOT_ACCEPTED
        elif host.unchecked or host.intents is None:
            found = DrainAnswer.UNSEEN
        elif wish.ends:
            found = _to_end(result, host.intents, card, goals)
        else:
            found = _to_begin(result, host.intents, card, wish)
        if isinstance(found, DrainAnswer):
            yield Verdict(card.address, wish, found)
        else:
            intent = found and replace(found, asked_by=f"wish {wish.id}")
            yield Verdict(card.address, wish, DrainAnswer.WORKING, True, intent)


def _to_begin(
    result: HostState, intents: Intents, card: Card, wish: DrainWish
) -> Drain | DrainAnswer:
    # Whoever began it may also end it, and nobody else. Only a card's outranks that of its host.
    if drain := intents.drain(card.address):
        outranks = drains.is_signed(drain.reason, VACATED) and drains.is_signed(
            wish.reason, VACATED_CARD
        )
        return replace(drain, reason=wish.reason) if outranks else DrainAnswer.DONE
    if result.doubt and not requests.is_drained_by_fences(result, card):
        return DrainAnswer.UNSEEN
    asked = requests.to_drain(result, card, wish.reason)
    return DrainAnswer.UNDRAINABLE if isinstance(asked, Refusal) else asked


def _to_end(
    result: HostState, intents: Intents, card: Card, goals: LayoutGoals
) -> Reslice | DrainAnswer | None:
    if (drain := intents.drain(card.address)) is None:
        return DrainAnswer.WORKING if intents.reslice(card.address) else DrainAnswer.DONE
    if not drains.is_by_vacate(drain.reason):
        return DrainAnswer.OTHERS
    if requests.had_no_slices(card, drain):
        return None
    if result.doubt or card.state is Readiness.UNREADABLE:
        return DrainAnswer.UNSEEN
    if turn_on.is_off(card) or (card.gpu and card.gpu.awaits_vfs):
        return DrainAnswer.OFF
    if card.address in goals.refused or requests.obstacle(result, card):
        return DrainAnswer.REFUSED
    return requests.to_undrain(result, card, drain)
