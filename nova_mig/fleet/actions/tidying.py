"""Deleting providers and classes, and setting limits."""

from nova_mig.errors import StalePlan
from nova_mig.fleet.actions.action import Action
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.channel import CardProvider
from nova_mig.model.fleet_plan import DeleteClass, DeleteProvider, Progress, SetLimit
from nova_mig.systems.openstack.identity import Identity


class DeletingProvider(Action):
    """For a report, it takes that as the plan has seen it."""

    def __init__(
        self, observer: FleetObserver, step: DeleteProvider, report: CardProvider | None
    ) -> None:
        self._placement, self._step, self._report = observer.placement, step, report

    def progress(self) -> Progress:
        found = self._placement.providers(uuid=self._step.uuid)
        if not found:
            return Progress.DONE
        has_spoken = self._report and self._report.generation != found[0].generation
        if has_spoken or found[0].name != self._step.subject:
            raise StalePlan("its host uses it again.")
        return Progress.DUE

    def take(self) -> None:
        self._placement.delete_provider(self._step.uuid)


class DeletingClass(Action):
    def __init__(self, observer: FleetObserver, step: DeleteClass) -> None:
        self._placement, self._name = observer.placement, step.subject

    def progress(self) -> Progress:
        return Progress.DUE if self._name in self._placement.classes() else Progress.DONE

    def take(self) -> None:
        self._placement.delete_class(self._name)


class SettingLimit(Action):
    def __init__(self, identity: Identity, step: SetLimit) -> None:
        self._identity, self._step = identity, step

    def progress(self) -> Progress:
        step = self._step
        limits = self._identity.limits(step.resource_class, step.project)
        now = limits.of(step.project or "", step.resource_class)
        self._row = limits.overrides.get((step.project or "", step.resource_class))
        # Without a row of its own a project has the default, which this plan may have registered.
        has_own = self._row if step.project else now is not None
        if has_own and now == step.after:
            return Progress.DONE
        if has_own and now != step.before:
            raise StalePlan(f"someone has just set it to {now}.")
        return Progress.DUE

    def take(self) -> None:
        step, row = self._step, self._row[0] if self._row else None
        if step.project is None:
            self._identity.register(step.resource_class, step.after)
        else:
            self._identity.set_limit(step.project, step.resource_class, step.after, row)
