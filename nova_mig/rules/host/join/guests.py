"""Each server on a card, with what the driver says of its guest."""

from collections.abc import Iterator
from dataclasses import dataclass

from nova_mig.model.health import Guest
from nova_mig.model.host import Domain
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.state import JoinedHost


@dataclass(frozen=True)
class Tenant:
    card: Card
    domain: Domain
    guest: Guest | None  # None if it is stopped, or the driver does not tell which it is.

    @property
    def driver(self) -> str | None:
        return self.guest.driver if self.guest else None

    @property
    def licence(self) -> str | None:
        return self.guest.licence if self.guest else None


def on(view: JoinedHost, card: Card) -> Iterator[Tenant]:
    told = card.hardware.guests if card.hardware else ()
    domains = {domain.uuid: domain for vf in view.on(card) for domain in vf.domains}
    for domain in domains.values():
        own = (g for g in told if (g.mdev in domain.live_mdevs if g.mdev else g.vm == domain.uuid))
        yield Tenant(card, domain, next(own, None))


def of(view: JoinedHost) -> Iterator[Tenant]:
    for card in view.cards.values():
        yield from () if card.state is Readiness.FOREIGN else on(view, card)
