"""nova-mig clean."""

import argparse
import json

from nova_mig.cmd.unchecked import fleet_status
from nova_mig.fleet import apply, clean, snapshots
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.fleet_plan import DeleteFlavor, DeleteProvider, FleetStep, State
from nova_mig.output import document, pool, terminal
from nova_mig.output.terminal import paragraph, text
from nova_mig.rules.words import count
from nova_mig.systems.openstack.cloud_api import CloudApi

_VERBS = {State.PLANNED: "Would delete", State.DONE: "Deleted"}


def _kind(step: FleetStep) -> str:
    if isinstance(step, DeleteProvider):
        return "report" if step.is_report else "provider"
    return "flavor" if isinstance(step, DeleteFlavor) else "class"


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    paths = snapshots.files_in(args.snapshots) if args.snapshots else []
    cloud = clean.read(observer, args.classes)
    seen, _ = snapshots.load(paths, cloud, args.max_age)
    plan = clean.plan(observer, cloud, seen, args.refresh, args.max_age, args.classes)
    outcome = apply.run(observer, cloud, plan, args.record, really=args.yes)
    if args.format == "json":
        steps = [
            {"action": "delete", "kind": _kind(r.step), "subject": r.step.subject, **pool.ending(r)}
            for r in outcome.results
        ]
        whole = {"version": document.VERSION, "dry_run": not args.yes, "steps": steps}
        print(json.dumps(whole, indent=2))
        return fleet_status(outcome.failures)
    out = terminal.console()
    for result in outcome.results:
        verb = "Kept" if args.yes and result.state is not State.DONE else _VERBS[result.state]
        why = f": {result.error}" if result.state is State.SKIPPED else "."
        out.print(text(f"{verb} the {_kind(result.step)} {result.step.subject}{why}"))
    words = [f"{len(outcome.done)} deleted." if args.yes else "Nothing was changed."]
    if plan.steps and not args.yes:
        words.append("Add --yes.")
    if kept := len(cloud.retired) - sum(_kind(step) == "provider" for step in plan.steps):
        words.append(f"{count(kept, 'retired provider')} must stay.")
    paragraph(out, " ".join(words), style="bold")
    return fleet_status(outcome.failures)
