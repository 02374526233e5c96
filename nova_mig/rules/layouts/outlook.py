"""What declared layouts and elastic slicing would do next, before anything is asked."""

from dataclasses import replace

from nova_mig.model.step import Step
from nova_mig.rules.assessment import Assessment, assess
from nova_mig.rules.layouts import declarations
from nova_mig.rules.plan import policies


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
