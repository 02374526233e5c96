"""Writing and ending holds, and the private flavors of those for a project."""

import contextlib
import math
from dataclasses import replace

from nova_mig.errors import Refused
from nova_mig.fleet.actions.action import Action, Overtaken
from nova_mig.fleet.actions.wishes import Wishes, pairs
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.channel import SliceHold, hold_flavor
from nova_mig.model.fleet_plan import DeleteFlavor, EndHold, Hold, MakeFlavor, Progress, Request
from nova_mig.rules.channel import holds
from nova_mig.rules.fleet.audit.hold_flavors import UNTIL_SPEC
from nova_mig.systems.openstack.http import NotFound


class Holding(Action):
    def __init__(
        self, observer: FleetObserver, wishes: Wishes, request: Request, step: Hold
    ) -> None:
        assert request.holding
        self._observer, self._wishes, self._step, asked = observer, wishes, step, request.holding
        self._hold = SliceHold(
            asked.id,
            wishes.now() + step.seconds,
            pairs(step.slices),
            asked.owner,
            request.reason,
            request.purpose,
            asked.request,
            asked.project,
            asked.key,
        )

    def progress(self) -> Progress:
        wishes, step, wanted = self._wishes, self._step, self._hold
        self._provider = provider = wishes.read((step.host, step.card))
        found = holds.of(provider, wishes.now())
        self._others = [hold for hold in found if hold.id != wanted.id]
        for hold in (hold for hold in found if hold.id == wanted.id):
            if hold.slices == wanted.slices and hold.until >= wanted.until:
                return Progress.DONE
            self._hold = replace(wanted, until=max(hold.until, wanted.until))
        if (step.host, step.card) in wishes.working:  # No other's could have come between.
            wishes.answer(provider)
        elif wishes.has_new_holds(provider) or (
            wishes.on(provider) and not (wishes.ours_on(provider) or wishes.inherited(provider))
        ):
            raise Overtaken(f"another admin, or balance, has just asked for {step.subject}.")
        return Progress.DUE

    def take(self) -> None:
        if self._hold.key:  # Placement takes no request that forbids a trait which it lacks.
            self._observer.placement.card_providers.define("traits", holds.KEY_TRAITS)
        self._wishes.write_holds(self._provider, [*self._others, self._hold])


class Ending(Action):
    def __init__(self, wishes: Wishes, step: EndHold) -> None:
        self._wishes, self._step = wishes, step

    def progress(self) -> Progress:
        try:
            self._provider = self._wishes.read((self._step.host, self._step.card))
        except Refused:  # The hold has gone with it.
            return Progress.DONE
        found = holds.of(self._provider, self._wishes.now())
        self._others = [hold for hold in found if hold.id != self._step.id]
        return Progress.DONE if len(self._others) == len(found) else Progress.DUE

    def take(self) -> None:
        self._wishes.write_holds(self._provider, self._others)


class MakingFlavor(Action):
    """Its project gets it last, when it has all its specs."""

    def __init__(self, observer: FleetObserver, request: Request, step: MakeFlavor) -> None:
        assert request.holding and request.flavor
        self._compute, self._step, self._project = observer.compute, step, request.holding.project
        self._name = hold_flavor(request.holding.id)
        until = str(math.ceil(observer.now() + step.seconds))
        self._specs = {**dict(request.flavor.specs), UNTIL_SPEC: until}

    def progress(self) -> Progress:
        self._found = self._compute.flavor(self._name)
        self._is_given = bool(self._found) and self._project in self._compute.users_of(self._name)
        is_whole = self._found and self._specs.items() <= dict(self._found.specs).items()
        return Progress.DONE if is_whole and self._is_given else Progress.DUE

    def take(self) -> None:
        if self._found is None:
            self._compute.copy_flavor(self._step.subject, self._name)
        self._compute.set_specs(self._name, self._specs)
        if not self._is_given:
            self._compute.give_flavor(self._name, self._project)


class DeletingFlavor(Action):
    """Its servers have a copy of their own, and are none the worse."""

    def __init__(self, observer: FleetObserver, step: DeleteFlavor) -> None:
        self._compute, self._name = observer.compute, step.subject

    def progress(self) -> Progress:
        return Progress.DUE if self._compute.flavor(self._name) else Progress.DONE

    def take(self) -> None:
        with contextlib.suppress(NotFound):
            self._compute.delete_flavor(self._name)
