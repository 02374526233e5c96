"""Keeps each card's report in Placement, and answers wishes. It writes only differences."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from nova_mig.errors import StalePlan, Unavailable
from nova_mig.model.channel import BEAT_SECONDS, Answer, CardProvider, DrainAnswer
from nova_mig.rules.channel import drains, holds, numbers, traits
from nova_mig.rules.host import describe
from nova_mig.rules.host.assessment import Assessment
from nova_mig.rules.host.layouts import declarations, drain_wishes, held, wishes
from nova_mig.rules.host.layouts.wishes import Verdict
from nova_mig.rules.host.plan import policies
from nova_mig.systems.openstack.card_providers import CardProviders

LOG = logging.getLogger(__name__)


class Publisher:
    def __init__(self) -> None:
        self.trouble = ""
        self._written: list[CardProvider] = []  # As the last update has left them.

    def has_news(self, card_providers: CardProviders) -> bool:
        """Whether an admin has written since. It costs one light request."""
        try:
            return bool(self._written) and card_providers.have_changed(self._written)
        except Unavailable:  # The next pass reports it.
            return False

    def update(self, card_providers: CardProviders, result: Assessment, *, publish: bool) -> bool:
        """False if that should soon be tried again. A failure here stops no repair."""
        self._written = []
        try:
            self._written = list(_update(card_providers, result, publish))
        except StalePlan:  # An admin has just written a wish.
            return False
        except Unavailable as error:
            if str(error) != self.trouble:
                LOG.warning("Could not report the cards: %s", error)
            self.trouble = str(error)
            return True
        self.trouble = ""
        return True


def _update(
    card_providers: CardProviders, result: Assessment, publish: bool
) -> Iterator[CardProvider]:
    if (tree := result.host.tree) is None:
        return
    reports = describe.cards(result) if publish else {}
    known = {provider.card: provider for provider in tree.posts}
    verdicts = {
        v.provider.card: v for v in declarations.wish_verdicts(result, result.goals.layouts)
    }
    asked = {v.card: v for v in drain_wishes.verdicts(result, result.goals.layouts)}
    for address in known.keys() - reports.keys():
        card_providers.delete(known[address])
        LOG.info("Removed the report of %s.", address)
    for address, report in reports.items():
        provider = known.get(address) or card_providers.create(tree.root_name, address)
        # First, so that an answer is never newer than the slices that it is about.
        if (names := traits.encode(report)) != provider.traits:
            provider = card_providers.set_traits(provider, names)
        wanted = _numbers(result, provider, verdicts.get(address))
        wanted = _with_drains(result, replace(provider, numbers=wanted), asked.get(address))
        if wanted != provider.numbers:
            provider = card_providers.set_numbers(provider, wanted)
        yield provider


def _numbers(result: Assessment, provider: CardProvider, verdict: Verdict | None) -> dict[str, int]:
    now, card = result.host.observed_at, result.view.cards[provider.card]
    heard_at = provider.heard_at if 0 <= now - provider.heard_at < BEAT_SECONDS else now
    found = numbers.with_heartbeat(provider.numbers, wishes.fingerprint(card), heard_at)
    if not holds.is_newer(provider):
        found = holds.with_holds(found, held.unspent(result, card, provider))
    if verdict is None or verdict.answer is Answer.NEWER:
        return found
    wish, answer = verdict.wish, verdict.answer
    if wish and numbers.ANSWER.to(provider, wish.id) is not answer:
        LOG.info("An admin has asked for a layout on %s: %s.", provider.card, answer.value)
        found = numbers.ANSWER.given(found, wish.id, answer)
    has_ended = answer.is_refusal or (answer is Answer.DONE and not (wish and wish.purpose))
    return numbers.with_wish(found, None) if has_ended else found


def _with_drains(
    result: Assessment, provider: CardProvider, verdict: drain_wishes.Verdict | None
) -> dict[str, int]:
    host, found = result.host, provider.numbers
    if host.intents:
        ending = host.intents.reslice(provider.card)
        drain = host.intents.drain(provider.card) or (ending.drain if ending else None)
        found = drains.with_drain(found, drain.reason if drain else None, host.observed_at)
    if verdict is None:
        return found if drains.is_newer(provider) else drains.with_wish(found, None)
    answer = verdict.answer
    is_left = any(policies.card_of(host, step) == provider.card for step in result.steps)
    if answer is DrainAnswer.DONE and is_left:
        answer = DrainAnswer.WORKING
    if drains.ANSWER.to(provider, verdict.wish.id) is not answer:
        verb = "undrain" if verdict.wish.ends else "drain"
        LOG.info("An admin has asked to %s %s: %s.", verb, provider.card, answer.value)
        found = drains.ANSWER.given(found, verdict.wish.id, answer)
    has_ended = answer.is_refusal or answer is DrainAnswer.DONE
    return drains.with_wish(found, None) if has_ended else found
