"""Reads the past of each server that may have had a GPU."""

from collections import defaultdict

from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Life, Migration, ServerAction
from nova_mig.rules.fleet.plan import spans
from nova_mig.rules.fleet.plan.usage import Meter, Past


def read(observer: FleetObserver, meter: Meter, since: float) -> list[Past]:
    compute, moves = observer.compute, defaultdict[str, list[Migration]](list)
    lives = compute.lives(since)
    for migration in {m.uuid: m for m in compute.all_migrations()}.values():
        moves[migration.server].append(migration)
    resized = {key for key, own in moves.items() if any(m.kind == "resize" for m in own)}
    numbers = spans.FlavorNumbers(compute.flavors(by_age=True) if resized else (), lives, moves)
    found = []
    for life in (life for life in lives if meter.asked(life.flavor) or life.uuid in resized):
        own = sorted(moves[life.uuid], key=lambda migration: -migration.began)
        actions = compute.actions(life.uuid) if spans.has_a_past(life, own) else []
        refusals = _refusals(observer, life, actions)
        found.append(Past(life, spans.of(life, actions, own, numbers), refusals))
    return found


def _refusals(observer: FleetObserver, life: Life, actions: list[ServerAction]) -> list[float]:
    unshelves = (action for action in actions if action.name == "unshelve")
    failed = [a.began for a in unshelves if observer.compute.found_no_host(life.uuid, a)]
    return [life.created] if life.found_no_host else failed
