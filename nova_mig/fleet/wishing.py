"""Writing wishes, beside agents and other admins who write to the same providers."""

import contextlib
import secrets
import time
from collections.abc import Callable

from nova_mig.errors import Refused, Unavailable
from nova_mig.model.channel import HEARTBEAT, Post, Wish
from nova_mig.model.layout import Layout
from nova_mig.rules.channel import numbers
from nova_mig.rules.fleet.plan.cards import PoolCard
from nova_mig.systems.openstack.http import Conflict, NotFound
from nova_mig.systems.openstack.posts import Posts

_ATTEMPTS = 5


def new_wish(card: PoolCard, wanted: Layout, seconds: float, purpose: int = 0) -> Wish:
    slices = tuple(sorted((place.start, place.profile_id) for place in wanted))
    key = secrets.randbelow(numbers.MOST_IDS - 1) + 1
    return Wish(key, numbers.card_of(card.post), time.time() + seconds, slices, purpose)


def id_on(post: Post) -> int | None:
    wish = numbers.wish_of(post, time.time())
    return wish.id if isinstance(wish, Wish) else None


def swap(posts: Posts, card: PoolCard, wish: Wish | None, may: Callable[[Post], bool]) -> bool:
    """Replaces the card's wish, if the provider is as may wants it at that very moment."""
    for _ in range(_ATTEMPTS):
        try:
            post = posts.again(card.post)
        except NotFound:
            raise Refused(f"{card} no longer reports. Its host has turned publish off.") from None
        if HEARTBEAT not in post.numbers:  # One write replaces them all.
            raise Unavailable(f"Placement leaves out the report of {card}. Try again.")
        if not may(post):
            return False
        with contextlib.suppress(Conflict):
            posts.set_numbers(post, numbers.with_wish(post.numbers, wish))
            return True
    raise Unavailable(f"the report of {card} keeps changing. Try again.")
