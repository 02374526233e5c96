"""What make-room and vacate make of the flags that they share."""

import argparse

from nova_mig.errors import BadInput
from nova_mig.fleet import saved_plan
from nova_mig.model.fleet_plan import SavedFleetPlan


def scope_words(args: argparse.Namespace) -> list[str]:
    """The same however they were ordered, since a saved plan is bound to them."""
    flags = ("zone", "aggregate", "host")
    return [f"--{flag}={name}" for flag in flags for name in sorted(set(getattr(args, flag)))]


def saved(args: argparse.Namespace) -> SavedFleetPlan | None:
    """The plan that --plan names."""
    if args.out and args.plan:
        raise BadInput("--out saves a new plan, and --plan keeps to an old one. Give one of them.")
    return saved_plan.FORMAT.read(args.plan) if args.plan else None
