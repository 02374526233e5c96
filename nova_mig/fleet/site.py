"""Where a fleet's plan is carried out: the action for each kind of step."""

import functools

from nova_mig.fleet.actions import moves, offers, tidying, wishes
from nova_mig.fleet.actions.action import Action
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Cloud
from nova_mig.model.fleet_plan import (
    AwaitOffer,
    Confirm,
    DeleteClass,
    DeleteProvider,
    FleetPlan,
    FleetStep,
    Hold,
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
        self._moves: dict[str, moves.Migrating] = {}

    @functools.cached_property
    def _identity(self) -> Identity:
        return Identity(self.observer.api)

    def action(self, step: FleetStep) -> Action:
        match step:
            case SetWish():
                return wishes.Wishing(self.wishes, step)
            case Hold():
                return wishes.Holding(self.wishes, step)
            case Release():
                return wishes.Releasing(self.wishes, step)
            case AwaitOffer():
                return offers.Awaiting(self._watch, step, self._wait)
            case Migrate():
                self._moves[step.server] = moves.Migrating(self._watch, step, self._wait)
                return self._moves[step.server]
            case Confirm():
                begun = self._moves[step.server].migration if step.server in self._moves else None
                return moves.Confirming(
                    self.observer, step.server, begun.uuid if begun else step.migration
                )
            case DeleteProvider():
                reports = (*self.wishes.seen.values(), *self.cloud.hostless_card_providers)
                report = next((each for each in reports if each.uuid == step.uuid), None)
                return tidying.DeletingProvider(self.observer, step, report)
            case DeleteClass():
                return tidying.DeletingClass(self.observer, step)
            case SetLimit():
                return tidying.SettingLimit(self._identity, step)
