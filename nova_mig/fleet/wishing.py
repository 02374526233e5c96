"""Writing wishes, beside agents and other admins who write to the same providers."""

import contextlib
import secrets
import time
from collections.abc import Callable

from nova_mig.errors import Refused, Unavailable
from nova_mig.model.channel import HEARTBEAT, CardProvider, Wish
from nova_mig.model.layout import Layout
from nova_mig.rules.channel import numbers
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.systems.openstack.card_providers import CardProviders
from nova_mig.systems.openstack.http import Conflict, NotFound

_ATTEMPTS = 5


def new_wish(card: ReportedCard, wanted: Layout, seconds: float, purpose: int = 0) -> Wish:
    slices = tuple(sorted((place.start, place.profile_id) for place in wanted))
    key = secrets.randbelow(numbers.MOST_IDS - 1) + 1
    return Wish(key, numbers.card_of(card.provider), time.time() + seconds, slices, purpose)


def id_on(provider: CardProvider) -> int | None:
    wish = numbers.wish_of(provider, time.time())
    return wish.id if isinstance(wish, Wish) else None


def swap(
    card_providers: CardProviders,
    card: ReportedCard,
    wish: Wish | None,
    may: Callable[[CardProvider], bool],
) -> bool:
    """Replaces the card's wish, if the provider is as may wants it at that very moment."""
    for _ in range(_ATTEMPTS):
        try:
            provider = card_providers.again(card.provider)
        except NotFound:
            raise Refused(f"{card} no longer reports. Its host has turned publish off.") from None
        if HEARTBEAT not in provider.numbers:  # One write replaces them all.
            raise Unavailable(f"Placement leaves out the report of {card}. Try again.")
        if not may(provider):
            return False
        with contextlib.suppress(Conflict):
            card_providers.set_numbers(provider, numbers.with_wish(provider.numbers, wish))
            return True
    raise Unavailable(f"the report of {card} keeps changing. Try again.")
