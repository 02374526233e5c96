"""Where a fleet's plan is carried out: the action for each kind of step."""

import functools
from collections.abc import Sequence

from nova_mig.fleet.actions import closing, holding, moves, offers, tidying, wishes
from nova_mig.fleet.actions.action import Action
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Cloud
from nova_mig.model.fleet_plan import (
    AskDrain,
    AskUndrain,
    AwaitHost,
    AwaitOffer,
    Confirm,
    DeleteClass,
    DeleteFlavor,
    DeleteProvider,
    Disable,
    Enable,
    EndHold,
    FleetPlan,
    FleetStep,
    Hold,
    MakeFlavor,
    Migrate,
    Release,
    SetLimit,
    SetWish,
)
from nova_mig.systems.openstack.identity import Identity


class FleetSite:
    """For one plan, and the way back from it. cloud is what the plan was made from."""

    def __init__(
        self, observer: FleetObserver, cloud: Cloud, plan: FleetPlan, wait: float = 0
    ) -> None:
        self.observer, self.cloud, self._wait = observer, cloud, wait
        self.wishes = wishes.Wishes(observer, cloud, plan.request)
        self._watch = offers.Watch(observer, cloud, plan, self.wishes)
        self.request = plan.request
        self._moves: dict[str, moves.Migrating] = {}

    @functools.cached_property
    def _identity(self) -> Identity:
        return Identity(self.observer.api)

    def may_join(self, step: FleetStep, begun: Sequence[FleetStep]) -> bool:
        """Whether a move can begin now, on the look that was taken before those."""
        others = [self._moves[each.server] for each in begun if isinstance(each, Migrate)]
        # Two at once would be given the same slice, and Nova tries no other on a named host.
        have_claimed = len(others) == len(begun) and all(each.has_claimed for each in others)
        return isinstance(step, Migrate) and have_claimed and moves.is_as_judged(self._watch, step)

    def action(self, step: FleetStep, *, joins: bool = False) -> Action:
        match step:
            case SetWish():
                return wishes.Wishing(self.wishes, step)
            case Hold() | EndHold() | MakeFlavor() | DeleteFlavor():
                return self._holding(step)
            case Release():
                return wishes.Releasing(self.wishes, step)
            case AwaitOffer():
                return offers.Awaiting(self._watch, step, self._wait)
            case Migrate():
                self._moves[step.server] = moves.Migrating(
                    self._watch, step, self._wait, joins=joins
                )
                return self._moves[step.server]
            case Confirm():
                begun = self._moves[step.server].migration if step.server in self._moves else None
                return moves.Confirming(
                    self.observer, step.server, begun.uuid if begun else step.migration
                )
            case Disable() | Enable():
                return closing.Switching(self._watch, step)
            case AskDrain() | AskUndrain():
                return closing.Asking(self.wishes, step, self._wait)
            case AwaitHost():
                return closing.AwaitingHost(self._watch, step, self._wait)
            case _:
                return self._tidying(step)

    def _holding(self, step: Hold | EndHold | MakeFlavor | DeleteFlavor) -> Action:
        request = self.request
        match step:
            case Hold():
                return holding.Holding(self.observer, self.wishes, request, step)
            case EndHold():
                return holding.Ending(self.wishes, step)
            case MakeFlavor():
                return holding.MakingFlavor(self.observer, request, step)
            case DeleteFlavor():
                return holding.DeletingFlavor(self.observer, step)

    def _tidying(self, step: DeleteProvider | DeleteClass | SetLimit) -> Action:
        match step:
            case DeleteProvider():
                reports = (*self.wishes.seen.values(), *self.cloud.hostless_card_providers)
                report = next((each for each in reports if each.uuid == step.uuid), None)
                return tidying.DeletingProvider(self.observer, step, report)
            case DeleteClass():
                return tidying.DeletingClass(self.observer, step)
            case SetLimit():
                return tidying.SettingLimit(self._identity, step)
