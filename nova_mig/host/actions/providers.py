"""The steps that change Placement. Each rereads its provider, and writes under its generation."""

import contextlib
import logging
from typing import Any

from nova_mig.errors import Error, StalePlan
from nova_mig.model.host import Host
from nova_mig.model.labels import Labels
from nova_mig.model.placement import Provider, Retired, Tree
from nova_mig.model.step import Action, Step
from nova_mig.rules.nova import retirement
from nova_mig.systems.openstack.placement import Placement, Record
from nova_mig.systems.openstack.provider_names import retired_aggregate, retired_name

LOG = logging.getLogger(__name__)


def take(placement: Placement, host: Host, step: Step, now: float) -> None:
    target = step.target
    assert isinstance(target, Provider | Retired) and host.tree
    if isinstance(target, Retired) and step.action is Action.LABEL:
        until = retirement.forgotten_at(host.nova, target.retired_at)
        name = retired_name(host.tree.root_name, target.vf, target.retired_at, until)
        placement.move(target.uuid, name, None)
    elif isinstance(target, Retired):
        delete(placement, target)
    elif step.action is Action.FENCE:
        fence(placement, target, spares_use=step.spares_use)
    elif step.action is Action.LABEL:
        label(placement, target, step.added, step.dropped)
    elif step.action is Action.LIFT:
        lift(placement, target, step.most)
    elif step.action is Action.RETIRE:
        retire(placement, host.tree, target, now, retirement.forgotten_at(host.nova, int(now)))
    else:
        raise NotImplementedError(step.action)


def _unclaimed(placement: Placement, uuid: str) -> Record:
    record = placement.record(uuid)
    if record.consumers:
        raise StalePlan("a server has just claimed the provider")
    return record


def _own(record: Record, provider: Provider) -> dict[str, dict[str, Any]]:
    return {k: v for k, v in record.inventories.items() if k not in provider.added_classes}


def _reserve(
    placement: Placement, record: Record, provider: Provider, offered: dict[str, int]
) -> None:
    inventories = record.inventories | {
        name: {**fields, "reserved": max(0, fields["total"] - offered.get(name, 0))}
        for name, fields in _own(record, provider).items()
    }
    if inventories != record.inventories:
        LOG.info("    before: %s", record)
        placement.set_inventories(record, inventories)


def fence(placement: Placement, provider: Provider, *, spares_use: bool) -> None:
    record = placement.record(provider.uuid)
    if record.consumers != provider.consumers:
        raise StalePlan("a server has just claimed the provider, or left it")
    used = {held.resource_class: held.used for held in provider.inventories}
    _reserve(placement, record, provider, used if spares_use else {})


def lift(placement: Placement, provider: Provider, most: int) -> None:
    record = placement.record(provider.uuid)
    own = _own(record, provider)
    if record.consumers != provider.consumers or set(own) != set(provider.classes):
        raise StalePlan("the provider has changed")
    if provider.allocated:
        offered = {held.resource_class: max(held.used, most) for held in provider.inventories}
        _reserve(placement, record, provider, offered)
    elif all(fields["total"] <= most for fields in own.values()):
        _reserve(placement, record, provider, dict.fromkeys(own, most))
    else:
        LOG.info("    it stays fenced until Nova has corrected its total")


def label(placement: Placement, provider: Provider, added: Labels, dropped: Labels) -> None:
    record = placement.record(provider.uuid)
    had = Labels(frozenset(record.traits), frozenset(record.aggregates))
    wanted = (had | added) - dropped
    if wanted.traits != had.traits:
        record = placement.set_traits(record, tuple(sorted(wanted.traits)))
    if wanted.aggregates != had.aggregates:
        placement.set_aggregates(record, tuple(sorted(wanted.aggregates)))


def retire(
    placement: Placement, tree: Tree, provider: Provider, now: float, until: float | None = None
) -> None:
    """Safety rule 4. Detaching has no generation, so allocations are read on both sides of it."""
    before = _unclaimed(placement, provider.uuid)
    if any(fields["reserved"] < fields["total"] for fields in _own(before, provider).values()):
        raise StalePlan("Nova has lifted the fence")
    LOG.info("    before: name %s; %s", provider.name, before)
    marker = retired_aggregate(tree.root_name)
    try:
        record = placement.set_inventories(before, {})
        placement.set_aggregates(record, tuple(sorted({*record.aggregates, marker})))
        if placement.consumers(provider.uuid):
            raise StalePlan("a server has just claimed the provider")
    except Error:
        with contextlib.suppress(Error):
            _put_back(placement, before, marker)
        raise
    # If this fails it may still land, so the provider stays empty and marked. Attached, the next
    # run retires it. Detached, only the marker lets that run find it.
    placement.move(provider.uuid, retired_name(tree.root_name, provider.vf, now, until), None)
    if placement.consumers(provider.uuid):
        # Only now is this safe: once Nova has seen it gone, attaching it breaks the host.
        placement.move(provider.uuid, provider.name, tree.root_uuid)
        _put_back(placement, before, marker)
        raise StalePlan("a server claimed the provider as it was detached, so it is attached again")


def _put_back(placement: Placement, before: Record, marker: str) -> None:
    record = placement.record(before.uuid)
    if before.inventories and not record.inventories:
        record = placement.set_inventories(record, before.inventories)
    if marker in record.aggregates:
        placement.set_aggregates(record, tuple(a for a in record.aggregates if a != marker))


def delete(placement: Placement, retired: Retired) -> None:
    record = _unclaimed(placement, retired.uuid)
    if placement.parent(retired.uuid):
        raise StalePlan("the provider has been attached again")
    LOG.info("    before: name %s; %s", retired.name, record)
    placement.delete(retired.uuid)
