"""Writing wishes, beside agents and other admins who write to the same providers."""

import contextlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nova_mig.errors import Error, Refused, StalePlan, Unavailable
from nova_mig.fleet.actions.action import Action, Overtaken
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.address import PciAddress
from nova_mig.model.channel import HEARTBEAT, Answer, CardProvider, DrainWish, SliceHold, Wish
from nova_mig.model.cloud import Cloud
from nova_mig.model.fleet_plan import Progress, Release, Request, SetWish
from nova_mig.model.layout import SlicePosition
from nova_mig.rules.channel import drains, holds, numbers, traits
from nova_mig.systems.openstack.http import NotFound

Key = tuple[str, PciAddress]
_WAY_BACK_SECONDS = 900


def pairs(places: Iterable[SlicePosition]) -> tuple[tuple[int, int], ...]:
    return tuple(sorted((place.start, place.profile_id) for place in places))


def _slices(provider: CardProvider) -> tuple[tuple[int, int], ...]:
    try:
        return pairs(traits.decode(provider.traits).slices)
    except ValueError:
        return ()


class Wishes:
    """Those of one plan. They share an ID, which is all that a host's history knows them by."""

    def __init__(self, observer: FleetObserver, cloud: Cloud, request: Request) -> None:
        self._api, self.now = observer.placement.card_providers, observer.now
        self.purpose, self.words = request.purpose, numbers.fingerprint(request.words)
        self.id = secrets.randbelow(numbers.MOST_IDS - 2) + 1  # The way back has the next.
        self.seen = {(p.host, p.card): p for node in cloud.nodes for p in node.card_providers}
        self._seen_at, self._request = cloud.observed_at, request
        self.drains: set[Key] = set()  # The cards whose agents were asked to begin or end one.
        self.working: dict[Key, float] = {}  # Each with its lifetime. They are kept alive.
        self._renewed_at = self.now()

    def read(self, key: Key) -> CardProvider:
        try:
            provider = self._api.again(self.seen[key])
        except NotFound:
            raise Refused(
                f"{' '.join(key)} no longer reports. Its host has turned publish off."
            ) from None
        if HEARTBEAT not in provider.numbers:  # One write replaces them all.
            raise Unavailable(f"Placement leaves out the report of {' '.join(key)}. Try again.")
        return provider

    def write(self, provider: CardProvider, wish: Wish | None) -> None:
        """Placement refuses it if anything has changed since the provider was read."""
        self._api.set_numbers(provider, numbers.with_wish(provider.numbers, wish))

    def write_drain(self, provider: CardProvider, wish: DrainWish) -> None:
        self._api.set_numbers(provider, drains.with_wish(provider.numbers, wish))

    def write_holds(self, provider: CardProvider, held: Sequence[SliceHold]) -> None:
        if holds.is_newer(provider):
            raise Refused(
                f"a newer nova-mig holds {provider.host} {provider.card}. Upgrade this one."
            )
        self._api.set_numbers(provider, holds.with_holds(provider.numbers, held))

    def has_new_holds(self, provider: CardProvider) -> bool:
        """Of others, since the plan was made."""
        known = {
            hold.id for hold in holds.of(self.seen[provider.host, provider.card], self._seen_at)
        }
        return any(
            not (h.id in known or self._request.owns(h)) for h in holds.of(provider, self.now())
        )

    def on(self, provider: CardProvider) -> Wish | None:
        wish = numbers.wish_of(provider, self.now())
        return wish if isinstance(wish, Wish) else None

    def ours_on(self, provider: CardProvider) -> Wish | None:
        wish = self.on(provider)
        return wish if wish and wish.id == self.id else None

    def inherited(self, provider: CardProvider) -> Wish | None:
        """One of an earlier run for the same purpose, if it is still the one that was seen."""
        seen = numbers.wish_of(self.seen[provider.host, provider.card], self._seen_at)
        wish = self.on(provider)
        is_same = wish and isinstance(seen, Wish) and wish.id == seen.id
        return wish if wish and is_same and 0 < self.purpose == wish.purpose else None

    def answer(self, provider: CardProvider) -> Answer | None:
        """Raises unless our wish is in force."""
        card = f"{provider.host} {provider.card}"
        answer = numbers.ANSWER.to(provider, self.id)
        if answer and answer.is_refusal:
            raise Refused(f"{card} stays as it is, since {answer.value}.")
        if not self.ours_on(provider):
            raise Refused(f"the wish for {card} has expired, or another run has taken it over.")
        return answer

    def renew(self, key: Key, moving: int = 0) -> None:
        provider = self.read(key)
        if wish := self.ours_on(provider) or self.inherited(provider):
            until = max(wish.until, self.now() + self.working[key])
            self.write(provider, replace(wish, until=until, moving=moving or wish.moving))

    def adopt(self, cards: Iterable[Key], seconds: float) -> None:
        """Keeps an earlier run's wishes alive, which may be about to expire."""
        self.working.update(dict.fromkeys(cards, seconds))
        self._renewed_at = 0

    def keep_alive(self) -> None:
        """A failure here stops nothing: a migration must be followed all the same."""
        if self.working and self.now() - self._renewed_at > min(self.working.values()) / 6:
            self._renewed_at = self.now()
            for key in self.working:
                with contextlib.suppress(Error):
                    self.renew(key)


class Wishing(Action):
    def __init__(self, wishes: Wishes, step: SetWish) -> None:
        self._wishes, self._step, self._key = wishes, step, (step.host, step.card)

    def progress(self) -> Progress:
        wishes, step = self._wishes, self._step
        self._provider = provider = wishes.read(self._key)
        # The agent may have answered it, and removed it, already.
        if wishes.ours_on(provider) or numbers.ANSWER.to(provider, wishes.id):
            if step.kind == "working":
                wishes.working[self._key] = step.seconds
            return Progress.DONE
        is_newer = numbers.wish_of(provider, wishes.now()) is Answer.NEWER
        is_taken = is_newer or (wishes.on(provider) and not wishes.inherited(provider))
        is_taken = is_taken or wishes.has_new_holds(provider)
        if not wishes.purpose and (is_taken or provider.traits != wishes.seen[self._key].traits):
            raise StalePlan("it has changed meanwhile, and is left for the next pass.")
        if is_taken:
            raise Overtaken(f"another admin, or balance, has just asked for {step.subject}.")
        return Progress.DUE

    def take(self) -> None:
        wishes, step, provider = self._wishes, self._step, self._provider
        until = wishes.now() + step.seconds
        wish = Wish(wishes.id, numbers.card_of(provider), until, pairs(step.slices))
        if step.kind == "working":
            earlier = wishes.inherited(provider)
            former = earlier.former if earlier else _slices(provider)
            wish = replace(wish, purpose=wishes.purpose, words=wishes.words, former=former)
        wishes.write(provider, wish)


class Releasing(Action):
    def __init__(self, wishes: Wishes, step: Release) -> None:
        self._wishes, self._step, self._key = wishes, step, (step.host, step.card)

    def progress(self) -> Progress:
        wishes = self._wishes
        wishes.working.pop(self._key, None)
        try:
            self._provider = provider = wishes.read(self._key)
        except Refused:  # The wish has gone with it.
            return Progress.DONE
        wish = wishes.ours_on(provider) or wishes.inherited(provider)
        if wish is None:
            return Progress.DONE
        self._wish = wish
        return Progress.DUE

    def take(self) -> None:
        self._wishes.write(self._provider, self._successor() if self._step.goes_back else None)

    def _successor(self) -> Wish | None:
        """A wish for the former slices."""
        wish, now, key = self._wish, self._wishes.now(), self._wishes.id + 1
        is_begun = numbers.ANSWER.to(self._provider, wish.id) in (Answer.WORKING, Answer.WAITING)
        if wish.former and (is_begun or _slices(self._provider) != wish.former):
            return Wish(key, wish.card, now + _WAY_BACK_SECONDS, wish.former)
        return None
