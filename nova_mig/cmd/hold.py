"""nova-mig hold list and release."""

import argparse
import json

from nova_mig.cmd.unchecked import exit_status, fleet_status
from nova_mig.errors import BadInput
from nova_mig.fleet import apply
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.channel import CardProvider, SliceHold
from nova_mig.model.cloud import Cloud
from nova_mig.model.fleet_plan import FleetPlan, Request
from nova_mig.output import document, pool, terminal
from nova_mig.output.terminal import paragraph
from nova_mig.rules.channel import traits
from nova_mig.rules.fleet.audit import hold_flavors
from nova_mig.rules.fleet.plan import holding
from nova_mig.systems.openstack.cloud_api import CloudApi
from nova_mig.systems.openstack.identity import Identity


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    return (_list if args.verb == "list" else _release)(args, observer, observer.all_trees())


def _profile(provider: CardProvider, hold: SliceHold) -> str | None:
    """Also from the report of an agent that is silent."""
    try:
        names = {profile.id: profile.name for profile in traits.decode(provider.traits).profiles}
    except ValueError:
        return None
    return next((names.get(key) for _, key in hold.slices), None)


def _list(args: argparse.Namespace, observer: FleetObserver, cloud: Cloud) -> int:
    found = sorted(hold_flavors.in_force(cloud), key=lambda pair: (pair[1].until, pair[1].id))
    names: dict[str, tuple[str, ...]] = {}
    if any(hold.project for _, hold in found):
        names = (
            observer.attempt("the projects' names", lambda: Identity(observer.api).projects()) or {}
        )
    rows: list[document.Document] = [
        {
            "id": hold.name,
            "host": provider.host,
            "address": provider.card,
            "profile": _profile(provider, hold),
            "slices": len(hold.slices),
            "until": document.time(hold.until),
            "owner": hold.owner,
            "project": hold.project or None,
            "project_name": names.get(hold.project, (None,))[0],
            "reason": hold.reason,
            "flavor": hold.flavor,
        }
        for provider, hold in found
    ]
    if args.format == "json":
        unchecked = document.unchecked(observer.unchecked)
        print(
            json.dumps(
                {"version": document.VERSION, "holds": rows, "unchecked": unchecked}, indent=2
            )
        )
    else:
        _print(rows)
    return exit_status(observer.unchecked)


def _print(rows: list[document.Document]) -> None:
    out = terminal.console()
    for row in rows:
        slices = f"{row['slices']} {row['profile'] or 'slices'} on {row['host']} {row['address']}"
        until = row["until"][:16].replace("T", " ")
        paragraph(out, f"{row['id']}  {slices}, until {until} UTC", style="bold")
        paragraph(out, row["owner"], "  By: ")
        if row["project"]:
            whose = row["project_name"] or row["project"]
            paragraph(out, f"{whose}, with the flavor {row['flavor']}", "  For: ")
        if row["reason"]:
            paragraph(out, row["reason"], "  Why: ")
    if not rows:
        paragraph(out, "Nothing is held.")


def _release(args: argparse.Namespace, observer: FleetObserver, cloud: Cloud) -> int:
    name = args.id.strip().lower()
    if not (steps := holding.release(cloud, name)):
        raise BadInput(f"no hold has the ID {args.id[:40]}. See nova-mig hold list.")
    plan = FleetPlan(Request(f"hold release {name}", args.reason), tuple(steps))
    outcome = apply.run(observer, cloud, plan, args.record, really=True)
    if args.format == "json":
        ending = {"steps": pool.steps_json(outcome), "errors": list(map(str, outcome.failures))}
        print(json.dumps({"version": document.VERSION, **ending}, indent=2))
    elif not outcome.failures:
        paragraph(terminal.console(), f"Hold {name} has ended. Its servers run on.", style="bold")
    return fleet_status(outcome.failures)
