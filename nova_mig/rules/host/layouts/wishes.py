"""What a host makes of the layouts that an admin asks for through Placement."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import Answer, CardProvider, Wish
from nova_mig.model.layout import Layout
from nova_mig.rules.channel import numbers
from nova_mig.rules.host.join import busy_slices, cards
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.layouts import held
from nova_mig.rules.slices import solver


@dataclass(frozen=True)
class Verdict:
    provider: CardProvider
    wish: Wish | None  # None if it cannot be read.
    answer: Answer
    stage: Layout | None = None  # The layout to ask for now.


def fingerprint(card: Card) -> int:
    return numbers.fingerprint(card.hardware.uuid if card.hardware else "")


def is_shared(result: HostState, card: Card) -> bool:
    pools = (result.allotted.pool(vf, vf.type) for vf in result.view.on(card))
    return any(pool and pool.size for pool in pools)


def follows_its_slices(result: HostState, card: Card) -> bool:
    """Nova's PCI devices do not, and policies count one server to a slice."""
    ready = card.state is Readiness.READY and cards.is_sliceable(card)
    return ready and card.has_mdevs and not is_shared(result, card)


def offerable(result: HostState, card: Card) -> Counter[str]:
    """How many slices of each type nova.conf lets Nova offer on the card."""
    view, allotted, found = result.view, result.allotted, Counter[str]()
    for vf in view.on(card):
        if vf.type and vf.is_offered and vf.reported_by_nova and not vf.excluded:
            cap = view.mapping.caps.get(vf.type)
            capped = cap is not None and allotted.counted[vf.type] >= cap
            found[vf.type] += vf.busy or vf.address in allotted.granted or not capped
    return found


def verdicts(result: HostState, closed: dict[PciAddress, Answer]) -> Iterator[Verdict]:
    """Takes the cards that the host's options keep from any wish, each with why."""
    for provider in result.host.tree.posts if result.host.tree else ():
        wish, card = (
            numbers.wish_of(provider, result.host.observed_at),
            result.view.cards.get(provider.card),
        )
        if isinstance(wish, Answer):
            yield Verdict(provider, None, wish)
        elif wish and card:
            answer = _settled(result, card, provider, wish) or closed.get(card.address)
            yield (
                Verdict(provider, wish, answer) if answer else _weigh(result, card, provider, wish)
            )


def _settled(result: HostState, card: Card, provider: CardProvider, wish: Wish) -> Answer | None:
    intents = result.host.intents
    if result.host.unchecked or result.doubt or not (intents and card.hardware):
        return Answer.DONE if numbers.ANSWER.to(provider, wish.id) is Answer.DONE else Answer.UNSEEN
    if wish.card != fingerprint(card):
        return Answer.OTHER_CARD
    if (
        numbers.ANSWER.to(provider, wish.id) is Answer.DONE
    ):  # What the host's operator does next stands.
        return Answer.DONE
    if intents.drain(card.address):
        return Answer.DRAINED
    return Answer.WORKING if intents.reslice(card.address) else None


def _weigh(result: HostState, card: Card, provider: CardProvider, wish: Wish) -> Verdict:
    assert card.hardware
    if not follows_its_slices(result, card):
        return Verdict(provider, wish, Answer.FIXED)
    layout = busy_slices.of(result.view, result.allotted, card)
    if (wanted := solver.at(layout.profiles, wish.slices)) is None:
        return Verdict(provider, wish, Answer.MALFORMED)
    fixed = layout.busy | held.slices(result, card)
    if not wish.purpose:
        wanted = frozenset(place for place in wanted if not place.mask & solver.mask(fixed))
    mapped: Counter[int | None] = Counter()
    for name, number in offerable(result, card).items():
        mapped[kind.profile_id if (kind := card.hardware.type(name)) else None] += number
    if wish.purpose and any(n > mapped[key] for key, n in solver.counts(wanted).items()):
        return Verdict(provider, wish, Answer.UNOFFERED)
    wanted = frozenset(place for place in wanted if mapped[place.profile_id])
    stage = solver.with_slices(layout.profiles, layout.now, fixed, wanted)
    if stage != layout.now and not layout.admits(stage):
        return Verdict(provider, wish, Answer.WAITING)
    if stage != layout.now:
        return Verdict(provider, wish, Answer.WORKING, stage)
    return Verdict(
        provider, wish, Answer.WAITING if wish.purpose and wanted - stage else Answer.DONE
    )
