"""The finding for a plan that has failed its own check."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.plan import Plan


def check(plan: Plan) -> Iterator[Finding]:
    first = {violation.card: violation for violation in reversed(plan.violations)}
    for card, violation in first.items():
        yield Finding(
            "plan-unsafe",
            Severity.ERROR,
            card or "nova-mig",
            f"The plan for {card or 'this host'} fails nova-mig's own check: {violation}. Its "
            "steps are held back.",
            "That is a bug in nova-mig. Report it, with the output of nova-mig snapshot.",
        )
