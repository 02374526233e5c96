"""Moving one server through Nova's API, and following that to its end."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from nova_mig.errors import Refused, Unavailable
from nova_mig.model.cloud import Migration
from nova_mig.systems.openstack.compute_api import ENDED, Compute

LOG = logging.getLogger(__name__)
T = TypeVar("T")
POLL_SECONDS = 1
_LONGEST_SECONDS = 6 * 3600  # Nova's own limit for a live one grows with the server's RAM.
_OUTAGE_SECONDS = 60
_WELL_ENDED = ("completed", "confirmed")


def wait(look: Callable[[], T | None], seconds: float, late: Callable[[], str]) -> T:
    """Until look gives something. A service that is away for a moment ends nothing."""
    began = heard = time.monotonic()
    while True:
        try:
            if (found := look()) is not None:
                return found
            heard = time.monotonic()
        except Unavailable:
            if time.monotonic() - heard > min(seconds, _OUTAGE_SECONDS):
                raise
        if heard - began > seconds:
            raise Unavailable(late())
        time.sleep(POLL_SECONDS)


class Stopped(Refused):
    """By a signal."""


class Unfinished(Unavailable):
    """A migration has begun, and we cannot follow it to its end."""


def obstacle(compute: Compute, uuid: str, *, live: bool) -> str | None:
    server = compute.server(uuid)
    if server is None:
        return f"{uuid} is no server: it is being moved, or has gone. Run this again."
    if server.locked:  # Nova would let an admin move it all the same.
        return f"server {uuid} is locked. Ask its owner, and unlock it."
    allowed = ("ACTIVE", "PAUSED") if live else ("ACTIVE", "SHUTOFF")
    if server.moving or server.status not in allowed:
        state = "busy with a task" if server.status in allowed else server.status
        return f"server {uuid} is {state}, so Nova cannot migrate it {'live' if live else 'cold'}."
    return None


def check(compute: Compute, uuid: str, *, live: bool) -> None:
    if why := obstacle(compute, uuid, live=live):
        raise Refused(why)


def begin(compute: Compute, server: str, host: str, *, live: bool) -> Migration:
    """Takes the host of the destination's service."""
    check(compute, server, live=live)
    earlier = {migration.uuid for migration in compute.migrations(instance_uuid=server)}
    if live:
        compute.act(server, "os-migrateLive", {"host": host, "block_migration": "auto"})
    else:
        compute.act(server, "migrate", {"host": host})

    def begun() -> Migration | None:
        found = compute.migrations(instance_uuid=server)
        return next((migration for migration in found if migration.uuid not in earlier), None)

    with _following(server):
        return wait(begun, _OUTAGE_SECONDS, lambda: "Nova does not list it yet.")


@contextlib.contextmanager
def _following(server: str) -> Iterator[None]:
    try:
        yield
    except (Unavailable, Stopped) as error:
        raise Unfinished(
            f"the migration of {server} may still be under way: {error} Run this again to follow "
            "and confirm it."
        ) from None


def follow(compute: Compute, migration: Migration, meanwhile: Callable[[], None]) -> None:
    """A cold one is confirmed, since its source slice stays allocated until then."""
    server, confirmed = migration.server, False

    def ended() -> Migration | None:
        nonlocal confirmed
        meanwhile()
        found = compute.migrations(instance_uuid=server)
        if (now := next((each for each in found if each.uuid == migration.uuid), None)) is None:
            raise Refused(f"server {server} has been deleted meanwhile. Run this again.")
        if now.status == "finished" and not confirmed:
            state = compute.server(server)
            if state and state.status == "VERIFY_RESIZE":
                compute.act(server, "confirmResize", None)
                confirmed = True
        return now if now.status in ENDED else None

    with _following(server):
        last = wait(ended, _LONGEST_SECONDS, lambda: "it does not end.")
    if last.status not in _WELL_ENDED:
        raise Unavailable(
            f"the migration of {server} ended as {last.status}: {compute.last_failure(server)}. "
            f"See openstack server event list {server}"
        )
    LOG.info("Moved %s.", server)
