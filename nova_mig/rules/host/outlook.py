"""What stored intents, declared layouts and elastic slicing would do next."""

from collections.abc import Collection
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.host import Host
from nova_mig.model.step import Step
from nova_mig.rules.host.assessment import Assessment, assess
from nova_mig.rules.host.layouts import declarations, progress
from nova_mig.rules.host.plan import last_seen, policies


def advanced(result: Assessment, refused: Collection[PciAddress | None] = ()) -> Host:
    """The host as any run first makes it. Takes the cards on which a step has just failed."""
    host, old, new = result.host, result.host.intents, progress.advance(result, refused)
    if old is None or new is None or new == old:
        return host
    half_made = tuple(sorted(set(host.half_made) - old.cards_that_differ(new)))
    emptied = last_seen.with_emptied_cards(host.last_seen, old, new)
    return replace(host, intents=new, half_made=half_made, last_seen=emptied)


def as_a_run_begins(result: Assessment) -> Assessment:
    host = advanced(result)
    return result if host is result.host else assess(host, result.goals)


def with_layouts(result: Assessment) -> Assessment:
    """The host as it is assessed once those re-slices have been asked for."""
    intents = declarations.intend(result, result.goals.layouts)
    if intents == result.host.intents:
        return result
    return assess(replace(result.host, intents=intents), result.goals)


def layout_steps(result: Assessment) -> tuple[Step, ...]:
    """The agent's steps on the cards that it would begin to re-slice."""
    then, now = with_layouts(result), result.host.intents
    asked = then.host.intents.reslices if then.host.intents else ()
    cards = {item.card for item in asked if now and not now.reslice(item.card)}
    return tuple(step for step in then.steps if policies.card_of(then.host, step) in cards)
