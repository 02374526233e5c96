"""Tells the migrations that an admin's commands have begun from anyone else's."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from datetime import datetime

from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Cloud, Migration
from nova_mig.model.fleet_plan import Confirm, FleetEntry, Migrate, Request
from nova_mig.rules.channel import numbers
from nova_mig.rules.fleet.plan import cards, room_steps
from nova_mig.systems.openstack.compute_api import ENDED

_SLACK_SECONDS = 600  # For retries, and for the clocks of Nova's services.
_REMEMBERED_SECONDS = 30 * 86400
_LISTING_SECONDS = 60
_KINDS = {False: "migration", True: "live-migration"}


def is_that_of(migration: Migration, step: Migrate, asked_at: float) -> bool:
    is_alike = migration.kind == _KINDS[step.live] and migration.source in ("", step.host)
    is_timely = migration.began > asked_at - _SLACK_SECONDS
    return is_alike and is_timely and migration.destination in ("", step.to)


def unfinished(
    observer: FleetObserver, cloud: Cloud, request: Request, entries: Sequence[FleetEntry]
) -> list[Migration]:
    found = [*_by_wishes(observer, cloud, request), *_by_the_record(observer, entries)]
    return list({migration.uuid: migration for migration in found}.values())


def _open(observer: FleetObserver, **query: str) -> list[Migration]:
    # Twice, since a list that lacks a cell looks like any other.
    found = (migration for _ in range(2) for migration in observer.compute.migrations(**query))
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


def _by_the_record(observer: FleetObserver, entries: Sequence[FleetEntry]) -> Iterator[Migration]:
    """For a rerun that comes after the wishes have ended, and for cards that take none."""
    begun: dict[str, tuple[Migrate, float]] = {}
    for entry in entries:
        step = entry.step
        if isinstance(step, Migrate):
            with contextlib.suppress(ValueError):
                begun[step.server] = step, datetime.fromisoformat(entry.time).timestamp()
        has_ended = entry.result.startswith(("done", "skipped"))
        if isinstance(step, Confirm) and has_ended:
            begun.pop(step.server, None)
    for step, asked_at in begun.values():
        is_recent = observer.now() - asked_at < _REMEMBERED_SECONDS
        for migration in _open_of(observer, step.server) if is_recent else ():
            is_ours = is_that_of(migration, step, asked_at)
            if is_ours and migration.began < asked_at + _SLACK_SECONDS:
                yield migration
