"""Taking a host or a card out of service, and putting it back."""

import logging

from nova_mig.errors import Refused, StalePlan, Unavailable
from nova_mig.fleet.actions import offers
from nova_mig.fleet.actions.action import OUTAGE_SECONDS, Action
from nova_mig.fleet.actions.offers import Watch
from nova_mig.fleet.actions.wishes import Wishes
from nova_mig.model.channel import VACATED, CardProvider, DrainAnswer, DrainWish, Mark
from nova_mig.model.cloud import Cloud
from nova_mig.model.fleet_plan import AskDrain, AskUndrain, AwaitHost, Disable, Enable, Progress
from nova_mig.rules.channel import drains
from nova_mig.rules.fleet.audit import reports
from nova_mig.rules.fleet.audit.hosts import on_host
from nova_mig.rules.fleet.plan import vacating

LOG = logging.getLogger(__name__)


class Switching(Action):
    """Nova has no generation for a service, so it is read just before it is written."""

    def __init__(self, watch: Watch, step: Disable | Enable) -> None:
        self._watch, self._step = watch, step

    def progress(self) -> Progress:
        self._service = service = self._watch.hypervisor(self._step.host)
        if isinstance(self._step, Disable):
            return Progress.DONE if service.is_shut else Progress.DUE
        if service.enabled:
            return Progress.DONE
        if not drains.is_signed(service.disabled_reason, VACATED):
            raise StalePlan(
                f"someone else has disabled it: {service.disabled_reason or 'no reason'}."
            )
        return Progress.DUE

    def take(self) -> None:
        compute, step = self._watch.observer.compute, self._step
        LOG.info("%s %s.", "Disabling" if isinstance(step, Disable) else "Enabling", step.host)
        if isinstance(step, Disable):
            compute.disable(self._service.service_id, step.reason)
        else:
            compute.enable(self._service.service_id)


class Asking(Action):
    def __init__(self, wishes: Wishes, step: AskDrain | AskUndrain, seconds: float) -> None:
        self._wishes, self._step, self._lifetime = wishes, step, seconds

    def progress(self) -> Progress:
        wishes, key = self._wishes, (self._step.host, self._step.card)
        self._provider = provider = wishes.read(key)
        wish = drains.wish_of(provider, wishes.now())
        if (wish and wish.id == wishes.id) or drains.ANSWER.to(provider, wishes.id):
            wishes.drains.add(key)
            return Progress.DONE
        if drains.is_newer(provider):
            raise Refused(f"a newer nova-mig has asked for {self._step.subject}. Upgrade this one.")
        return Progress.DUE

    def take(self) -> None:
        wishes, step = self._wishes, self._step
        LOG.info("Asking %s to %s.", step.subject, step.action)
        reason, ends = (step.reason, False) if isinstance(step, AskDrain) else ("", True)
        until = wishes.now() + self._lifetime
        wishes.write_drain(self._provider, DrainWish(wishes.id, until, ends, reason))


class AwaitingHost(Action):
    outage = OUTAGE_SECONDS

    def __init__(self, watch: Watch, step: AwaitHost, seconds: float) -> None:
        self._watch, self._step, self.seconds = watch, step, seconds
        LOG.info("Waiting until %s is %s.", step.subject, step.state)

    def progress(self) -> Progress:
        watch, step = self._watch, self._step
        # The answers first, so that the reports are no older.
        keys = sorted(watch.wishes.drains)
        self.late = next(filter(None, map(self._why_unanswered, map(watch.wishes.read, keys))), "")
        self.lateness = Unavailable
        if not self.late and step.state != "drained":
            self.late = self._why_not(watch.with_services(watch.look([step.host])))
        return Progress.PENDING if self.late else Progress.DONE

    def _why_not(self, cloud: Cloud) -> str:
        step, goal = self._step, self._watch.plan.request.emptying
        if not cloud.nodes:
            raise Refused(f"Placement no longer has {step.host}.")
        (node,) = cloud.nodes
        if goal:
            self._watch.require_safe(cloud, [step])
            return vacating.why_not_empty(cloud, node, goal)
        heard = reports.hear(node, cloud.observed_at)
        if Mark.ERRORS in heard.marks and not heard.unchecked:
            self.lateness = Refused
        return vacating.why_not_clean(cloud, node, step.card, self._watch.plan.request.staying)

    def _why_unanswered(self, provider: CardProvider) -> str:
        wishes, card = self._watch.wishes, f"{provider.host} {provider.card}"
        answer, wish = drains.ANSWER.to(provider, wishes.id), drains.wish_of(provider, wishes.now())
        verb = "undrain" if self._step.state == "clean" else "drain"
        if answer and answer.is_refusal:
            fix = on_host(provider.host, f"{verb} {provider.card}")
            raise Refused(f"{card} stays as it is, since {answer.value}. To {verb} it, run: {fix}")
        if answer is DrainAnswer.DONE:
            return ""
        if wish and wish.id != wishes.id:
            raise Refused(f"another run has just asked for {card}. Run this again.")
        if answer is None:
            return offers.unanswered(card)
        return f"{card} is not ready in time: {answer.value}. Read its log."
