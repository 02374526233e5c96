"""nova-mig vacate."""

import argparse
import functools
import json
import logging
import shlex
import sys
import threading
from collections.abc import Sequence

from nova_mig.cmd import moving_flags
from nova_mig.cmd.unchecked import fleet_status
from nova_mig.errors import BadInput, Error, Refused
from nova_mig.fleet import apply, pool, record, saved_plan, servers
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.vacate import Proposal, Vacater, node_named
from nova_mig.model.address import PciAddress
from nova_mig.model.cloud import Cloud, Migration, Node
from nova_mig.model.fleet_plan import Disable, Emptying, Request, SavedFleetPlan
from nova_mig.output import terminal
from nova_mig.output import vacate as report
from nova_mig.output.terminal import paragraph
from nova_mig.rules.channel import numbers
from nova_mig.rules.fleet.audit import cards, reports
from nova_mig.rules.fleet.audit.hosts import on_host
from nova_mig.rules.fleet.plan import vacating
from nova_mig.rules.fleet.plan.room_steps import Times
from nova_mig.rules.slices import notation
from nova_mig.rules.words import count, some
from nova_mig.systems.linux import signals
from nova_mig.systems.openstack.cloud_api import CloudApi

LOG = logging.getLogger(__name__)
_MOST_AT_ONCE, _MORE_TRIES = 20, 4


def card_named(node: Node, name: str | None) -> PciAddress | None:
    if name is None:
        return None
    known = {card.address for card in cards.of(node)} | {p.card for p in node.card_providers}
    if (address := notation.address(name)) not in known:
        raise BadInput(
            f"{node.name} has no card {name}. It has: {', '.join(sorted(known)) or 'none'}."
        )
    return address


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    _check_flags(args)
    saved = moving_flags.saved(args)
    cloud = pool.with_all_hosts(observer, observer.all_trees())
    request = _request(args, observer, cloud)
    if saved:
        saved_plan.require_fit(args.plan, saved, api.placement.endpoint(), request.words)
    ways = (True, False) if args.or_cold else (args.migrate == "live",)
    kept = record.Record(args.record, observer, request)
    stop = signals.stop_on_signals() if args.yes else threading.Event()
    vacater = Vacater(
        observer, request, Times(args.wait, 0), kept, ways, is_partial=args.partial, stop=stop
    )
    begun = vacater.unfinished(cloud)
    if args.yes and begun:
        if failures := vacater.finish(cloud, begun, stop):
            return _end(args, vacater, request, None, failures)
        cloud, begun = pool.with_all_hosts(observer, observer.all_trees()), []
    if not begun:
        cloud = vacater.once_settled(cloud, stop)
    proposal, refusal = _propose(args, vacater, cloud, saved, begun)
    _warn(proposal)
    _show(args, proposal, begun)
    if args.out and not refusal:
        saved_plan.save(args.out, proposal.plan, api.placement.endpoint(), cloud.observed_at)
    failures = [refusal] if refusal else []
    if args.yes and refusal and proposal.stuck and not (saved or args.partial):
        failures += vacater.give_up(proposal.cloud)
    elif args.yes and not refusal:
        proposal, failures = vacater.carry_out(
            proposal,
            stop,
            functools.partial(vacater.elsewhere, proposal.plan),
            lambda other: _show(args, other, ()),
            0 if saved else _MORE_TRIES + len(proposal.plan.moves),
        )
    return _end(args, vacater, request, proposal, failures)


def _check_flags(args: argparse.Namespace) -> None:
    if not 1 <= args.parallel <= _MOST_AT_ONCE:
        raise BadInput(f"--parallel must be from 1 to {_MOST_AT_ONCE}.")
    if args.or_cold and args.migrate != "live":
        raise BadInput("--or-cold is for servers that cannot move live. Add --migrate live.")


def _request(args: argparse.Namespace, observer: FleetObserver, cloud: Cloud) -> Request:
    node = node_named(cloud, args.name)
    goal = Emptying(node.name, card_named(node, args.gpu))
    words = ["vacate", node.name, *([f"--gpu={goal.card}"] if goal.card else [])]
    words += ["--partial"] * args.partial + ["--any-driver"] * args.any_driver
    words += moving_flags.scope_words(args)
    scope = pool.scope(observer, cloud, args.zone, args.aggregate, args.host)
    return Request(
        shlex.join(words),
        args.reason,
        scope and (*scope, node.name),
        numbers.fingerprint(f"{record.admin(observer)} vacate {goal}"),
        staying=tuple(sorted({servers.named(observer, name).uuid for name in args.exclude})),
        most_moves=args.max_moves,
        emptying=goal,
        moves_at_once=args.parallel,
        preferred=tuple(node_named(cloud, name).name for name in args.prefer),
        takes_any_driver=args.any_driver,
    )


def _propose(
    args: argparse.Namespace,
    vacater: Vacater,
    cloud: Cloud,
    saved: SavedFleetPlan | None,
    begun: Sequence[Migration],
) -> tuple[Proposal, Error | None]:
    """With why it is not to be carried out."""
    if saved:
        proposal, refusal = vacater.propose_within(cloud, saved.steps, begun)
    else:
        proposal, refusal = vacater.propose(cloud, leaving=begun), None
    plan, stuck = proposal.plan, proposal.stuck
    moves = count(len(plan.moves), "server")
    if refusal:
        return proposal, refusal
    if stuck and not args.partial:
        return proposal, Refused(
            f"{count(len(stuck), 'server')} cannot leave {plan.request.emptying}, so nothing was "
            "changed. Mend that, or add --partial to move the others."
        )
    if len(plan.moves) > args.max_moves:
        return proposal, Refused(f"that moves {moves}, and --max-moves is {args.max_moves}.")
    if args.yes and plan.moves and not args.migrate:
        return proposal, Refused(f"{moves} must move. Add --migrate cold or live.")
    if args.yes and plan.moves and args.gpu and proposal.by_hand:
        return proposal, Refused(
            "the agent does not take drains (accept_drains), so the card would fill up again. "
            f"First run: {_commands(proposal)[0]}"
        )
    # While an earlier move is under way, its slice is not yet free in the cloud that is judged.
    return proposal, None if begun else apply.refusal(proposal.cloud, plan)


def _warn(proposal: Proposal) -> None:
    """A host that is left out may be why a server has nowhere to go. Otherwise it is no matter."""
    if proposal.found.homeless:
        proposal.pool.warn()
        if names := [entry.subject for entry in proposal.pool.unchecked]:
            LOG.warning("nova-mig: hosts that are not heard are left out: %s.", some(names, 5))


def _show(args: argparse.Namespace, proposal: Proposal, begun: Sequence[Migration]) -> None:
    if args.format == "text":
        report.plan_text(terminal.console(), proposal.found, proposal.plan, begun)
        report.stays_text(terminal.console(), proposal.found, proposal.stays, proposal.without_gpu)
        sys.stdout.flush()


def _commands(proposal: Proposal) -> list[str]:
    """What is left to run on the host. reopen knows the drain by that reason."""
    request, goal = proposal.plan.request, proposal.plan.request.emptying
    assert goal
    reason = shlex.quote(shlex.quote(vacating.drain_reason(goal.card, request.reason)))
    return [on_host(goal.host, f"drain {card} --reason {reason}") for card in proposal.by_hand]


def _end(
    args: argparse.Namespace,
    vacater: Vacater,
    request: Request,
    proposal: Proposal | None,
    failures: Sequence[Exception],
) -> int:
    goal, out = request.emptying, terminal.console()
    assert goal
    commands, unchecked = [], []
    if proposal:
        commands, node = _commands(proposal), node_named(proposal.cloud, goal.host)
        unchecked = reports.hear(node, proposal.cloud.observed_at).unchecked
    if args.format == "json":
        whole = report.as_json(
            goal,
            proposal.found if proposal else None,
            proposal.plan if proposal else None,
            vacater.outcome,
            failures,
            unchecked,
        )
        whole.update(
            report.stays_json(
                proposal.stays if proposal else (), proposal.without_gpu if proposal else ()
            ),
            empty=bool(proposal and not (failures or proposal.stays)),
            commands=commands,
            to_drain=proposal.by_hand if proposal else [],
            drain_reason=vacating.drain_reason(goal.card, request.reason),
            dry_run=not args.yes,
        )
        print(json.dumps(whole, indent=2))
    elif proposal and not failures:
        if commands:
            paragraph(out, "The agent does not take drains (accept_drains), so run:")
            terminal.verbatim(out, "\n".join(commands))
        paragraph(out, _verdict(args, goal, proposal), style="bold")
    elif any(isinstance(step, Disable) for step in vacater.outcome.done):
        paragraph(out, f"{goal} stays disabled. Run this again, or nova-mig reopen.", style="bold")
    return fleet_status(failures, unchecked)


def _verdict(args: argparse.Namespace, goal: Emptying, proposal: Proposal) -> str:
    moves, left = len(proposal.plan.moves), count(len(proposal.stays), "server")
    if args.yes:
        state = (
            f"is NOT empty: it keeps {left} with a GPU"
            if proposal.stays
            else "has no server with a GPU"
        )
        return f"{goal} {state}. nova-mig reopen puts it back in service."
    way = " --migrate cold" if moves and not args.migrate else ""
    effect = f"leaves {left} on {goal}" if proposal.stays else f"empties {goal}"
    return f"That moves {count(moves, 'server')}, and {effect}. Add --yes{way}."
