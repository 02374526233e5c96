"""Watching what agents and Nova make of a plan's wishes."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nova_mig.errors import Refused
from nova_mig.fleet.actions.action import OUTAGE_SECONDS, Action, NoDestination
from nova_mig.fleet.actions.wishes import Wishes
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.channel import Answer
from nova_mig.model.cloud import Cloud, Hypervisor, Node, Server
from nova_mig.model.fleet_plan import AwaitOffer, FleetPlan, FleetStep, Migrate, Progress, SetWish
from nova_mig.rules.channel import holds
from nova_mig.rules.fleet.audit import explain
from nova_mig.rules.fleet.plan import cards, verify
from nova_mig.rules.fleet.plan.cards import ReportedCard

LOG = logging.getLogger(__name__)


class Watch:
    """Looks again at a plan's hosts."""

    def __init__(
        self, observer: FleetObserver, cloud: Cloud, plan: FleetPlan, wishes: Wishes
    ) -> None:
        self.observer, self.plan, self.wishes = observer, plan, wishes
        self._nodes = {node.name: node for node in cloud.nodes}
        self._aggregates, self._hypervisors = cloud.aggregates, cloud.hypervisors
        self.judged: list[Server] = []  # Those that may move, as the last look has found them.

    def look(self, hosts: Iterable[str]) -> Cloud:
        """What Nova says of the hosts is as the plan has seen it."""
        cloud = self.observer.again([self._nodes[name] for name in sorted(set(hosts))])
        return replace(cloud, aggregates=self._aggregates, hypervisors=self._hypervisors)

    def with_services(self, cloud: Cloud) -> Cloud:
        """As Nova has them now."""
        return replace(
            cloud, hypervisors=self.observer.compute.hypervisors(n.uuid for n in cloud.nodes)
        )

    def hypervisor(self, host: str) -> Hypervisor:
        uuid = self._nodes[host].uuid
        return self.observer.compute.hypervisors([uuid])[uuid]

    def service_of(self, host: str) -> str:
        assert self._hypervisors
        return self._hypervisors[self._nodes[host].uuid].service_host

    def why_not_settled(self, cloud: Cloud) -> str:
        """Raises if an agent has refused. A host that is out of service is left to verify."""
        sound = {card.key: card for card in cards.gather(cloud, self.plan.request).cards}
        reasons, emptying = [], self.plan.request.emptying
        for node in (node for node in cloud.nodes if not emptying or node.name != emptying.host):
            own = {(p.host, p.card): p for p in node.card_providers}
            for key in (key for key in self.wishes.working if key[0] == node.name):
                answer = self.wishes.answer(own.get(key) or self.wishes.read(key))
                reasons.append(_why_unanswered(" ".join(key), answer))
                if key in sound and cards.is_in_flux(sound[key]):
                    behind = "has not caught up with its servers in time. Read its log."
                    reasons.append(f"the agent of {sound[key]} {behind}")
                elif key not in sound and explain.in_service(cloud, node):
                    reasons.append(_unsound(node))
            if explain.in_service(cloud, node) and not sound.keys() & own.keys():
                reasons.append(_unsound(node))
        return next(filter(None, reasons), "")

    def require_safe(self, cloud: Cloud, steps: Sequence[FleetStep]) -> None:
        """Takes what is left of the plan, but for its wishes."""
        hosts = {node.name for node in cloud.nodes}
        wishes = [s for s in self.plan.steps if isinstance(s, SetWish) and s.host in hosts]
        found = verify.verify(cloud, replace(self.plan, steps=(*wishes, *steps)))
        for violation in (each for each in found if not each.of_the_destination):
            raise Refused(f"{violation.why} Run this again.")
        for violation in sorted(found, key=lambda each: not isinstance(each.step, Migrate)):
            step = violation.step
            assert isinstance(step, AwaitOffer | Migrate | SetWish)
            raise NoDestination(violation.why, step.to if isinstance(step, Migrate) else step.host)


def _unsound(node: Node) -> str:
    return f"the agent of {node.name} reports errors, or is not heard. Audit that host."


def unanswered(card: str) -> str:
    return f"the agent of {card} has not answered in time. Check that it runs, and read its log."


def _why_unanswered(card: str, answer: Answer | None) -> str:
    if answer is None:
        return unanswered(card)
    is_settled = answer in (Answer.WAITING, Answer.DONE)
    return "" if is_settled else f"{card} is not ready in time: {answer.value}."


def free_on(node: Node, step: AwaitOffer, *, under_any_key: bool = False) -> int:
    providers = cards.providers_on(node, step.card) if step.card else [*node.vfs, *node.pci]
    if step.key and not under_any_key:
        providers = [p for p in providers if holds.key_in(p.traits) == step.key]
    return sum(i.free for p in providers for i in p.inventories if i.resource_class in step.classes)


def _of_its_classes(card: ReportedCard, step: AwaitOffer, profiles: Iterable[int]) -> int:
    return sum(not card.classes_of(profile).isdisjoint(step.classes) for profile in profiles)


def _owed_under(card: ReportedCard, key: int) -> list[int]:
    """The profiles of the idle slices that a project has by its other holds."""
    idle = holds.owed(card.holds) - card.used_by_projects
    return [profile for own, profile in idle.elements() if own == key]


class Awaiting(Action):
    outage = OUTAGE_SECONDS

    def __init__(self, watch: Watch, step: AwaitOffer, seconds: float) -> None:
        self._watch, self._step, self.seconds = watch, step, seconds
        LOG.info("Waiting for Nova to offer %s on %s.", " or ".join(step.classes), step.subject)

    def progress(self) -> Progress:
        watch, step = self._watch, self._step
        cloud = watch.look([step.host])
        if why := watch.why_not_settled(cloud):
            self.late = why
            return Progress.PENDING
        watch.require_safe(cloud, [step])
        names, (node,) = " or ".join(step.classes), cloud.nodes
        own = [c for c in cards.gather(cloud, watch.plan.request).cards if c.address == step.card]
        held = sum(_of_its_classes(c, step, (p.profile_id for p in c.free_held)) for c in own)
        alike = sum(_of_its_classes(c, step, _owed_under(c, step.key)) for c in own)
        free = free_on(node, step) - alike, free_on(node, step, under_any_key=True) - held
        if min(free) < step.number:
            self.late = f"Nova does not offer {names} on {step.subject} in time. Audit that host."
            return Progress.PENDING
        if step.query:
            found = watch.observer.placement.candidates({**dict(step.query), "in_tree": node.uuid})
            if node.uuid not in found.roots:
                self.late = (
                    f"{step.host} offers {names}, but Placement has no candidate there for the "
                    f"flavor. {found.refusal or 'Run nova-mig explain for it.'}"
                )
                return Progress.PENDING
        return Progress.DONE
