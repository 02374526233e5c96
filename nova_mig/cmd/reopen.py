"""nova-mig reopen."""

import argparse
import json
import shlex
import threading
from dataclasses import replace

from nova_mig.cmd.unchecked import fleet_status
from nova_mig.cmd.vacate import card_named
from nova_mig.errors import Error, Refused, Unavailable
from nova_mig.fleet import apply, own_moves, polling, pool
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.record import Record
from nova_mig.fleet.site import FleetSite
from nova_mig.fleet.vacate import node_named
from nova_mig.model.cloud import Cloud, Node
from nova_mig.model.fleet_plan import Emptying, Enable, FleetOutcome, Request, Result, State
from nova_mig.output import document, terminal
from nova_mig.output import pool as report
from nova_mig.output.terminal import paragraph
from nova_mig.output.vacate import closing_text
from nova_mig.rules.fleet.audit import reports
from nova_mig.rules.fleet.audit.hosts import on_host
from nova_mig.rules.fleet.plan import vacating
from nova_mig.systems.linux import signals
from nova_mig.systems.openstack.cloud_api import CloudApi


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    cloud = pool.with_all_hosts(observer, observer.all_trees())
    node = node_named(cloud, args.name)
    goal = Emptying(node.name, card_named(node, args.gpu))
    words = shlex.join(["reopen", node.name, *([f"--gpu={goal.card}"] if goal.card else [])])
    kept = tuple(str(card_named(node, name)) for name in args.keep)
    request, stop = Request(words, args.reason, staying=kept), signals.stop_on_signals()
    record = Record(args.record, observer, request)
    begun = own_moves.unfinished(
        observer, cloud, replace(request, hosts=(node.name,)), record.own_entries()
    )
    if args.yes:
        cloud = _once_heard(observer, cloud, node, args.wait, stop)
        node = node_named(cloud, node.name)
    found = vacating.reopening(cloud, request, node, goal.card)
    commands = [on_host(node.name, f"undrain {card}") for card in found.by_hand]
    refusal, out = _refusal(cloud, node, commands), terminal.console()
    outcome = FleetOutcome([Result(step) for step in found.plan.steps])
    if args.format == "text" and not (args.yes or refusal):
        closing_text(out, found.plan)
    if args.yes and not refusal:
        site = FleetSite(observer, cloud, found.plan, args.wait)
        outcome = apply.apply(site, found.plan, record, stop)
    failures = [refusal] if refusal else outcome.failures
    skipped = (
        r for r in outcome.results if isinstance(r.step, Enable) and r.state is State.SKIPPED
    )
    left = [*found.left, *(f"nova-compute stays disabled, since {r.error}" for r in skipped)]
    left += (
        f"The move of {m.server} has not ended. Confirm it once it is VERIFY_RESIZE." for m in begun
    )
    if args.format == "json":
        whole = {"version": document.VERSION, "host": node.name, "address": goal.card}
        ending = {"left": left, "commands": commands, "errors": list(map(str, failures))}
        steps = report.steps_json(outcome)
        print(json.dumps({**whole, "steps": steps, **ending, "dry_run": not args.yes}, indent=2))
        return fleet_status(failures)
    for words in left:
        paragraph(out, words, style="yellow")
    if commands:
        terminal.verbatim(out, "\n".join(commands))
    if not failures:
        done = f"{goal} is clean, and {'vacate holds it no more' if left else 'back in service'}."
        paragraph(out, done if args.yes else "Add --yes.", style="bold")
    return fleet_status(failures)


def _once_heard(
    observer: FleetObserver, cloud: Cloud, node: Node, seconds: float, stop: threading.Event
) -> Cloud:
    """A host that has just come back reports after its agent's first pass."""
    turns, known = polling.turns(observer.timer, seconds, stop), cloud.hypervisors
    while any(reports.hear(node, cloud.observed_at).unchecked) and next(turns, False):
        cloud = replace(observer.again([node]), hypervisors=known)
        node = node_named(cloud, node.name)
    return cloud


def _refusal(cloud: Cloud, node: Node, commands: list[str]) -> Error | None:
    if not node.card_providers:
        return Unavailable(
            f"could not check {node.name}, whose agent does not report. Set publish there. Or "
            "undrain and audit it, and enable it with openstack compute service set."
        )
    for entry in reports.hear(node, cloud.observed_at).unchecked:
        return Unavailable(f"could not check {entry.subject}: {entry.reason}")
    if commands:
        return Refused(
            f"the agent of {node.name} does not take drains (accept_drains). Undrain its cards "
            "with those commands, and run this again. For one that is to stay drained, add --keep."
        )
    return None
