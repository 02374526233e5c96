"""Tells the migrations that an admin's commands have begun from anyone else's."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence
from datetime import datetime

from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Cloud, Migration
from nova_mig.model.fleet_plan import UNFINISHED, Confirm, FleetEntry, Migrate, Request, State
from nova_mig.model.history import INTERRUPTED
from nova_mig.rules.channel import numbers
from nova_mig.rules.fleet.plan import cards, room_steps
from nova_mig.systems.openstack.compute_api import ENDED

LOG = logging.getLogger(__name__)
_SLACK_SECONDS = 600  # For retries, and for the clocks of Nova's services.
_REMEMBERED_SECONDS = 30 * 86400
_LISTING_SECONDS = 60
_KINDS = {False: "migration", True: "live-migration"}


def is_that_of(migration: Migration, step: Migrate, asked_at: float) -> bool:
    is_alike = migration.kind == _KINDS[step.live] and migration.source in ("", step.host)
    is_timely = migration.began > asked_at - _SLACK_SECONDS
    return is_alike and is_timely and migration.destination in ("", step.to)


def is_by_us(observer: FleetObserver, migration: Migration) -> bool:
    """False only where Nova names another user."""
    access = observer.api.access()
    return not (access and migration.user) or migration.user == access.user_id


def unfinished(
    observer: FleetObserver, cloud: Cloud, request: Request, entries: Sequence[FleetEntry]
) -> list[Migration]:
    found = list(_by_wishes(observer, cloud, request))
    for step, asked_at in _open_on_record(entries):
        if not request.covers(step.host) or observer.now() - asked_at > _REMEMBERED_SECONDS:
            continue
        if cloud.hypervisors is None:
            LOG.warning("nova-mig: the migration of %s may still be under way.", step.server)
            continue
        timely = (m for m in _open_of(observer, step.server) if m.began < asked_at + _SLACK_SECONDS)
        found += (migration for migration in timely if is_that_of(migration, step, asked_at))
    return list({m.uuid: m for m in found if is_by_us(observer, m)}.values())


def _open(observer: FleetObserver, **query: str) -> list[Migration]:
    found = observer.compute.all_migrations(**query)
    return [m for m in found if m.status not in ENDED and m.kind in _KINDS.values()]


def _open_of(observer: FleetObserver, uuid: str) -> list[Migration]:
    """The conductor lists a cold one only a moment after the API has taken the request."""
    limit = observer.timer.monotonic() + _LISTING_SECONDS
    while True:
        server, found = observer.compute.server(uuid), _open(observer, instance_uuid=uuid)
        if found or not (server and server.moving) or observer.timer.monotonic() > limit:
            return found
        observer.timer.wait(threading.Event(), 1)


def _by_wishes(observer: FleetObserver, cloud: Cloud, request: Request) -> Iterator[Migration]:
    for provider, wish in room_steps.own_wishes(cloud, request):
        if not wish.moving:
            continue
        node = next(node for node in cloud.nodes if node.name == provider.host)
        # The server has its allocation until that goes to its migration, which is listed by then.
        on_the_card = (p.uuid for p in cards.providers_on(node, provider.card) if p.allocated)
        servers = {key for uuid in on_the_card for key in observer.placement.consumers(uuid)}
        if source := (cloud.hypervisors or observer.compute.hypervisors()).get(node.uuid):
            servers.update(m.server for m in _open(observer, source_compute=source.service_host))
        for server in (key for key in servers if numbers.fingerprint(key) == wish.moving):
            yield from (m for m in _open_of(observer, server) if m.source in ("", node.name))


def _open_on_record(entries: Sequence[FleetEntry]) -> list[tuple[Migrate, float]]:
    """For a rerun that comes after the wishes have ended, and for cards that take none."""
    begun: dict[str, tuple[Migrate, float]] = {}
    for entry in entries:
        step, is_open = entry.step, entry.result.startswith((INTERRUPTED, UNFINISHED))
        if isinstance(step, Migrate) and (is_open or entry.result == State.DONE.value):
            with contextlib.suppress(ValueError):
                begun[step.server] = step, datetime.fromisoformat(entry.time).timestamp()
        elif isinstance(step, Migrate | Confirm) and not is_open:
            begun.pop(step.server, None)
    return list(begun.values())
