"""Carries out a plan to make room: wishes, then moves, then the wait for Nova."""

import contextlib
import functools
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nova_mig.errors import Error, Refused
from nova_mig.fleet import moves, wishing
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.address import PciAddress
from nova_mig.model.channel import Answer, CardProvider, CardReport, Wish
from nova_mig.model.cloud import Node
from nova_mig.model.layout import Layout
from nova_mig.rules.channel import numbers, traits
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.room import MovableServer, Need, RoomPlan
from nova_mig.rules.slices import notation, solver
from nova_mig.systems.openstack.compute_api import ENDED

LOG = logging.getLogger(__name__)
_WAY_BACK_SECONDS = 900


class MovableServers:
    """Finds the server on a VF when the search first asks. Only --migrate also asks Nova."""

    def __init__(self, observer: FleetObserver, way: str | None) -> None:
        self._placement, self._compute, self._way = observer.placement, observer.compute, way
        self._found: dict[tuple[str, PciAddress], MovableServer | None] = {}

    def __call__(self, node: Node, vf: PciAddress) -> MovableServer | None:
        if (node.uuid, vf) not in self._found:
            self._found[node.uuid, vf] = self._read(node, vf)
        return self._found[node.uuid, vf]

    def _read(self, node: Node, vf: PciAddress) -> MovableServer | None:
        """One with several slices, or with another device of its host, stays where it is."""
        for provider in (provider for provider in node.vfs if provider.vf == vf):
            if len(consumers := self._placement.consumers(provider.uuid)) == 1:
                held = self._placement.held_by(consumers[0])
                is_plain = held.keys() & set(node.children) == {provider.uuid}
                if is_plain and self._may_move(consumers[0]):
                    return MovableServer(consumers[0], provider.classes[0], held.get(node.uuid, {}))
        return None

    def _may_move(self, server: str) -> bool:
        why = self._way and moves.obstacle(self._compute, server, live=self._way == "live")
        if why:
            LOG.warning("nova-mig: %s", why)
        return not why


@dataclass(frozen=True)
class Times:
    wait: float  # For each thing that an agent or Nova is to do.
    hold: float


def finish_earlier_moves(
    observer: FleetObserver, pool: Sequence[ReportedCard], need: Need, times: Times
) -> bool:
    """Those of a run for the same purpose that was killed. True if there were any."""
    resumed = False
    for card in (c for c in pool if isinstance(c.wish, Wish) and c.wish.purpose == need.purpose):
        vfs = _in_the_way(card, card.provider, card.wished)
        providers = [provider for provider in card.node.vfs if provider.vf in vfs]
        consumers = {c for p in providers for c in observer.placement.consumers(p.uuid)}
        hypervisor = observer.compute.hypervisors().get(card.node.uuid) if consumers else None
        found = (
            observer.compute.migrations(source_compute=hypervisor.service_host)
            if hypervisor
            else []
        )
        for migration in (m for m in found if m.uuid in consumers and m.status not in ENDED):
            if migration.kind in ("migration", "live-migration"):
                LOG.info("Following the migration of %s, which has begun.", migration.server)
                moves.follow(observer.compute, migration, lambda: None)
                has_left = functools.partial(_has_fewer, observer, card, len(vfs))
                moves.wait(has_left, times.wait, functools.partial(_no_answer, card))
                resumed = True
    return resumed


def _has_fewer(observer: FleetObserver, card: ReportedCard, before: int) -> bool | None:
    return (
        len(_in_the_way(card, observer.placement.card_providers.again(card.provider), card.wished))
        < before
        or None
    )


def _report(card: ReportedCard, provider: CardProvider) -> CardReport:
    try:
        return traits.decode(provider.traits)
    except ValueError as error:
        raise Refused(f"the report of {card} is ignored, since {error}.") from None


def _in_the_way(
    card: ReportedCard, provider: CardProvider, wanted: Layout
) -> set[PciAddress | None]:
    """The VFs that hold wanted space. None stands for a server that is still being built."""
    report = _report(card, provider)
    starts = {place.start for place in report.busy if place.mask & solver.mask(wanted)}
    return {holder.vf(card.address) for holder in report.holders if holder.start in starts}


def _is_as_seen(card: ReportedCard, provider: CardProvider) -> bool:
    return wishing.id_on(provider) in (None, wishing.id_on(card.provider))


def _no_answer(card: ReportedCard) -> str:
    return f"the agent of {card} has not answered in time. Check that it runs, and read its log."


class RoomMaker:
    def __init__(
        self,
        observer: FleetObserver,
        plan: RoomPlan,
        need: Need,
        times: Times,
        stop: threading.Event,
    ) -> None:
        self._observer, self._card_providers = observer, observer.placement.card_providers
        self._plan, self._need, self._times, self._stop = plan, need, times, stop
        self._wishes: dict[ReportedCard, Wish] = {}
        self._renewed_at = time.monotonic()
        self._late = ""  # What to say if the time runs out now.

    def run(self, *, wait: bool) -> None:
        """After a failure no wish of this run stays in force, unless a server is on its way."""
        compute = self._observer.compute
        hypervisors = compute.hypervisors() if self._plan.moves else {}
        for move in self._plan.moves:
            moves.check(compute, move.server.uuid, live=self._need.live)
            if not ((there := hypervisors.get(move.destination.node.uuid)) and there.up):
                raise Refused(f"nova-compute is down on {move.destination.node.name}. Disable it.")
        try:
            self._ask()
            if wait:
                self._until_answered(Answer.WAITING, Answer.DONE)
                for move in self._plan.moves:
                    host = hypervisors[move.destination.node.uuid].service_host
                    self._until_offered(move.destination, {move.server.resource_class: 1})
                    self._renew()
                    self._answered(Answer.WAITING, Answer.DONE)
                    LOG.info("Moving %s to %s.", move.server.uuid, host)
                    begun = moves.begin(compute, move.server.uuid, host, live=self._need.live)
                    moves.follow(compute, begun, self._during_a_move)
                self._until_answered(Answer.DONE)
                for card, places in self._plan.targets.items():
                    self._until_offered(card, self._by_class(card, places))
                self._hold()
        except moves.Unfinished:  # By the wishes, the next run finds that migration.
            raise
        except Error:
            self._withdraw()
            raise

    @property
    def _lifetime(self) -> float:
        return max(self._times.hold, 3 * self._times.wait)

    def _ask(self) -> None:
        for card, wanted in self._plan.wanted.items():
            if not card.can_change:  # It has those slices, and keeps them anyway.
                continue
            wish = wishing.new_wish(card, wanted, self._lifetime, self._need.purpose)
            self._wishes[card] = wish  # First, since a write that seems to fail can have landed.
            if not wishing.swap(
                self._card_providers, card, wish, functools.partial(_is_as_seen, card)
            ):
                raise Refused(
                    f"another admin, or balance, has just asked for {card}. Run this again."
                )
            LOG.info("Asked %s for %s.", card, notation.spell(wanted))

    def _replace(self, card: ReportedCard, wish: Wish | None) -> bool:
        ours = self._wishes[card].id
        return wishing.swap(
            self._card_providers, card, wish, lambda provider: wishing.id_on(provider) == ours
        )

    def _during_a_move(self) -> None:
        self._unless_stopped()
        if time.monotonic() - self._renewed_at > self._times.wait:
            with contextlib.suppress(Error):  # The migration must be followed all the same.
                self._renew()

    def _unless_stopped(self) -> None:
        if self._stop.is_set():
            raise moves.Stopped("stopped by a signal.")

    def _renew(self) -> None:
        self._renewed_at = time.monotonic()
        for card, wish in self._wishes.items():
            self._replace(card, replace(wish, until=time.time() + self._lifetime))

    def _hold(self) -> None:
        for card, wish in self._wishes.items():
            is_held = self._times.hold and card in self._plan.targets
            self._replace(
                card, replace(wish, until=time.time() + self._times.hold) if is_held else None
            )

    def _wait(self, look: Callable[[], object], late: Callable[[], str]) -> None:
        def unless_stopped() -> object:
            self._unless_stopped()
            return look() or None

        moves.wait(unless_stopped, self._times.wait, late)

    def _answered(self, *answers: Answer) -> bool:
        """Raises if an agent refuses, or if the plan no longer holds."""
        self._late = ""
        for card, wish in self._wishes.items():
            provider = self._card_providers.again(card.provider)
            answer = numbers.answer_to(provider, wish)
            if answer and answer.is_refusal:
                raise Refused(f"{card} stays as it is, since {answer.value}.")
            if wishing.id_on(provider) != wish.id:
                raise Refused(f"the wish for {card} has expired, or another run has taken it over.")
            leaving = {move.vf for move in self._plan.moves if move.source is card}
            blocking = _in_the_way(card, provider, self._plan.targets.get(card, solver.NOTHING))
            if blocking - leaving or (answer is Answer.WAITING and not leaving):
                raise Refused(f"a server has landed on the wanted space of {card}. Run this again.")
            if answer not in answers:
                self._late = (
                    f"{card} is not ready in time: {answer.value}." if answer else _no_answer(card)
                )
        return not self._late

    def _until_answered(self, *answers: Answer) -> None:
        self._wait(lambda: self._answered(*answers), lambda: self._late)

    def _by_class(self, card: ReportedCard, places: Layout) -> dict[str, int]:
        classes = {
            offer.profile_id: offer.resource_class for offer in sorted(card.report.offers, key=str)
        }
        return Counter(self._need.resource_class or classes[place.profile_id] for place in places)

    def _until_offered(self, card: ReportedCard, wanted: dict[str, int]) -> None:
        def is_offered() -> bool:
            self._answered()
            ours = self._card_providers.again(card.provider)
            if ours.is_silent(time.time()) or not _report(card, ours).is_sound:
                return False
            free: Counter[str] = Counter()
            for node in self._observer.placement.some([card.node.uuid]):
                for provider in (
                    p for p in (*node.vfs, *node.pci) if p.vf.first_on_bus == card.address
                ):
                    free.update({held.resource_class: held.free for held in provider.inventories})
            return Counter(wanted) <= free

        LOG.info("Waiting for Nova to offer %s on %s.", ", ".join(wanted), card)
        late = (
            f"Nova does not offer {', '.join(wanted)} on {card} in time, or its agent reports "
            "errors. Audit that host."
        )
        self._wait(is_offered, lambda: late)

    def _withdraw(self) -> None:
        """A card that was cleared in part gets back the idle slices that it had."""
        for card, wish in self._wishes.items():
            try:
                provider = self._card_providers.again(card.provider)
                former = card.report.slices
                answer = numbers.answer_to(provider, wish)
                is_changed = answer is Answer.DONE and not self._plan.wanted[card] <= former
                is_begun = is_changed or answer in (Answer.WORKING, Answer.WAITING)
                back = (
                    wishing.new_wish(card, former, _WAY_BACK_SECONDS)
                    if is_begun and former
                    else None
                )
                if self._replace(card, back) and back:
                    LOG.info("Asked %s for its former slices.", card)
            except Error as error:
                minutes = (wish.until - time.time()) / 60
                LOG.warning(
                    "nova-mig: the wish for %s stays for %.0f minutes: %s", card, minutes, error
                )
