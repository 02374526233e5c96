"""Keeps each card's report in Placement, and answers wishes. It writes only differences."""

import logging

from nova_mig.errors import StalePlan, Unavailable
from nova_mig.model.channel import BEAT_SECONDS, Answer, CardProvider
from nova_mig.rules.channel import numbers, traits
from nova_mig.rules.host import describe
from nova_mig.rules.host.assessment import Assessment
from nova_mig.rules.host.layouts import declarations, wishes
from nova_mig.rules.host.layouts.wishes import Verdict
from nova_mig.systems.openstack.card_providers import CardProviders

LOG = logging.getLogger(__name__)


class Publisher:
    def __init__(self) -> None:
        self.trouble = ""

    def update(self, card_providers: CardProviders, result: Assessment, *, publish: bool) -> bool:
        """False if that should soon be tried again. A failure here stops no repair."""
        try:
            _update(card_providers, result, publish)
        except StalePlan:  # An admin has just written a wish.
            return False
        except Unavailable as error:
            if str(error) != self.trouble:
                LOG.warning("Could not report the cards: %s", error)
            self.trouble = str(error)
            return True
        self.trouble = ""
        return True


def _update(card_providers: CardProviders, result: Assessment, publish: bool) -> None:
    if (tree := result.host.tree) is None:
        return
    reports = describe.cards(result) if publish else {}
    known = {provider.card: provider for provider in tree.posts}
    verdicts = {
        v.provider.card: v for v in declarations.wish_verdicts(result, result.goals.layouts)
    }
    for address in known.keys() - reports.keys():
        card_providers.delete(known[address])
        LOG.info("Removed the report of %s.", address)
    for address, report in reports.items():
        provider = known.get(address) or card_providers.create(tree.root_name, address)
        # First, so that an answer is never newer than the slices that it is about.
        if (names := traits.encode(report)) != provider.traits:
            provider = card_providers.set_traits(provider, names)
        if (wanted := _numbers(result, provider, verdicts.get(address))) != provider.numbers:
            card_providers.set_numbers(provider, wanted)


def _numbers(result: Assessment, provider: CardProvider, verdict: Verdict | None) -> dict[str, int]:
    now, card = result.host.observed_at, result.view.cards[provider.card]
    heard_at = provider.heard_at if 0 <= now - provider.heard_at < BEAT_SECONDS else now
    found = numbers.with_heartbeat(provider.numbers, wishes.fingerprint(card), heard_at)
    if verdict is None or verdict.answer is Answer.NEWER:
        return found
    wish, answer = verdict.wish, verdict.answer
    if wish and numbers.answer_to(provider, wish.id) is not answer:
        LOG.info("An admin has asked for a layout on %s: %s.", provider.card, answer.value)
        found = numbers.with_answer(found, wish, answer)
    has_ended = answer.is_refusal or (answer is Answer.DONE and not (wish and wish.purpose))
    return numbers.with_wish(found, None) if has_ended else found
