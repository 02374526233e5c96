"""Reads what users have lately asked Nova for, and what found no host."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone

from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Cloud, Life, SliceRequest
from nova_mig.rules.fleet.plan.availability import Catalogue
from nova_mig.rules.fleet.plan.demand import BURST_SECONDS, RECENT_SECONDS

_MOST_LOOKUPS = 100  # Each costs up to three requests, in every pass.


def recent(observer: FleetObserver, cloud: Cloud) -> list[SliceRequest]:
    since, catalogue = cloud.observed_at - RECENT_SECONDS, Catalogue(cloud)
    lives = observer.compute.lives(since, only_changed=True)
    lives = sorted(lives, key=lambda life: -life.updated)
    with_gpu = {life.uuid for life in lives if catalogue.wanted(life.flavor)}
    new = [life for life in lives if life.uuid in with_gpu and life.created >= since]
    found = list(_builds(observer, new, cloud))
    # These leave the server as it was, and show only among its actions.
    moment = f"{datetime.fromtimestamp(since, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
    query = {"migration_type": "resize", "status": "error", "changes-since": moment}
    resized = {migration.server for migration in observer.compute.migrations(**query)}
    shelved = {life.uuid for life in lives if life.status == "SHELVED_OFFLOADED"} & with_gpu
    suspects = [life for life in lives if life.uuid in shelved or life.uuid in resized]
    for life in suspects[:_MOST_LOOKUPS]:
        actions = observer.compute.actions(life.uuid)
        last = next((a for a in reversed(actions) if a.name in ("unshelve", "resize")), None)
        if last and last.began >= since and observer.compute.found_no_host(life.uuid, last):
            is_resize = last.name == "resize"
            zone = life.zone if is_resize else ""
            found.append(
                SliceRequest(
                    life.flavor, last.began, last.user, life.project, zone, True, is_resize
                )
            )
    return found


def _builds(observer: FleetObserver, lives: Sequence[Life], cloud: Cloud) -> Iterator[SliceRequest]:
    """One that was deleted and made again under its name is the same request."""
    seen, lookups = set(), 0
    for life in sorted(lives, key=lambda life: -life.created):
        key, is_refused = (life.user, life.project, life.name), life.found_no_host
        is_deleted = life.status == "DELETED"
        if is_refused and is_deleted and key in seen:
            continue
        seen.add(key)
        # Deleting drops the fault. It may have been a quota's, or there may have been none.
        if is_refused and is_deleted:
            is_fresh = cloud.observed_at - life.created < BURST_SECONDS
            is_due = is_fresh and (lookups := lookups + 1) <= _MOST_LOOKUPS
            actions = observer.compute.actions(life.uuid) if is_due else []
            is_refused = any(observer.compute.found_no_host(life.uuid, a) for a in actions[:1])
        if is_refused or life.has_run or life.status == "BUILD":
            yield SliceRequest(
                life.flavor, life.created, life.user, life.project, life.zone, is_refused
            )
