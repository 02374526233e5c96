"""nova-mig make-room."""

import argparse
import functools
import json
import logging
import re
import secrets
import shlex
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace

from nova_mig.cmd import explain, moving_flags
from nova_mig.cmd.unchecked import fleet_status
from nova_mig.conf import shares
from nova_mig.errors import BadInput, Error, Refused, Unavailable
from nova_mig.fleet import apply, pool, record, saved_plan, servers
from nova_mig.fleet.make_room import Proposal, RoomMaker
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.pool import Pool
from nova_mig.model.cloud import Cloud, Migration
from nova_mig.model.fleet_plan import Holding, Request, SavedFleetPlan
from nova_mig.model.labels import HELD
from nova_mig.output import room as report
from nova_mig.output import terminal
from nova_mig.output.terminal import paragraph
from nova_mig.rules.channel import holds, numbers
from nova_mig.rules.fleet.audit import explain as flavors
from nova_mig.rules.fleet.audit import hold_flavors, specs
from nova_mig.rules.fleet.plan import cards, holding, room
from nova_mig.rules.fleet.plan.room import Need
from nova_mig.rules.fleet.plan.room_steps import Times
from nova_mig.rules.slices import notation
from nova_mig.rules.words import count, some
from nova_mig.systems.linux import signals
from nova_mig.systems.openstack.cloud_api import CloudApi
from nova_mig.systems.openstack.identity import Identity

LOG = logging.getLogger(__name__)
_MOST_OBSTACLES, _MORE_TRIES = 5, 4


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    _check_flags(args)
    saved = moving_flags.saved(args)
    cloud = pool.read(observer)
    if cloud.hypervisors is None:
        LOG.warning("nova-mig: Nova does not say which hosts are down, so all count as up.")
    need = _need(args, observer, cloud)
    if args.project is not None:
        need = _for_a_project(args.project, observer, cloud, need)
    request = _request(args, observer, cloud, need)
    if saved:
        saved_plan.require_fit(args.plan, saved, api.placement.endpoint(), request.words)
    times = Times(args.wait, args.hold * 60, is_waited_for=not (args.no_wait and args.yes))
    maker = RoomMaker(observer, request, need, times, record.Record(args.record, observer, request))
    stop = signals.stop_on_signals() if args.yes else threading.Event()
    begun = maker.unfinished(cloud)
    if args.yes and begun:
        if failures := maker.finish(cloud, begun, stop):
            return _end(args, maker, None, failures, pool.gather(cloud, request))
        cloud, begun = pool.read(observer), []
    if not begun:
        cloud = maker.once_settled(cloud, stop)
    proposal, refusal = _propose(args, maker, need, cloud, saved, begun)
    proposal.pool.warn()
    _show(args, proposal, begun)
    if args.out and not refusal:
        saved_plan.save(args.out, proposal.plan, api.placement.endpoint(), cloud.observed_at)
    failures = [refusal] if refusal else []
    if args.yes and proposal.found is None and not (saved or args.exclude):
        failures += maker.give_up(proposal.cloud)
    elif args.yes and proposal.found and not refusal:
        proposal, failures = maker.carry_out(
            proposal,
            stop,
            functools.partial(maker.elsewhere, proposal.found),
            lambda other: _show(args, other, ()),
            0 if saved else _MORE_TRIES,
        )
    return _end(args, maker, proposal, failures, proposal.pool)


def _check_flags(args: argparse.Namespace) -> None:
    if not 1 <= args.count <= room.MOST_SLICES:
        raise BadInput(f"--count must be from 1 to {room.MOST_SLICES}.")
    if args.max_moves > room.MOST_MOVES:
        raise BadInput(f"--max-moves can be at most {room.MOST_MOVES}.")
    if args.hold * 60 > numbers.LONGEST_SECONDS:
        raise BadInput(f"--hold can be at most {numbers.LONGEST_SECONDS // 60} minutes.")
    if args.project is not None and not args.hold:
        raise BadInput("--project is for a hold. Give --hold some minutes.")
    if args.no_wait and args.migrate:
        raise BadInput("each migration is followed to its end. Leave out --no-wait.")
    if args.no_wait and not args.yes:
        LOG.warning("nova-mig: without --yes there is nothing to wait for.")


def _need(args: argparse.Namespace, observer: FleetObserver, cloud: Cloud) -> Need:
    staying = frozenset(servers.named(observer, name).uuid for name in args.exclude)
    need = Need(args.count, live=args.migrate == "live", staying=staying)
    # Also those of hosts that are left out: the name is right, though there is no way now.
    reports = cards.every_report(cloud)
    if re.fullmatch(r"(mig )?(\d+c\.)?\d+g\.\d+gb[\w.+-]*", args.what.strip(), re.IGNORECASE):
        try:
            ((name, _),) = notation.slices([args.what])
        except ValueError as error:
            raise BadInput(f"{error}.") from None
        known = sorted({profile.name for report in reports for profile in report.profiles})
        if known and name not in known:
            raise BadInput(f"no card has the profile {name}; they have {', '.join(known)}.")
        return replace(need, profile=name)
    flavor = explain.flavor_named(observer, args.what)
    offered = {offer.resource_class for report in reports for offer in report.offers}
    wanted = specs.slices(flavor, offered) | flavors.wanted(cloud, flavor)
    if wanted.total() != 1:
        raise BadInput(
            f"{flavor.name} asks for {count(wanted.total(), 'slice')}, and not for one. Name a "
            "profile with --count, or for an alias add --aliases."
        )
    if cloud.aggregates is None:
        raise Unavailable(f"could not check Nova's hosts: {observer.unchecked[-1].reason}")
    able = observer.hosts_with_room(specs.ways_on_the_root(flavor))
    return replace(need, resource_class=min(wanted), flavor=flavor, hosts_with_room=able)


def _for_a_project(name: str, observer: FleetObserver, cloud: Cloud, need: Need) -> Need:
    if not (need.flavor and need.resource_class):
        raise BadInput(
            "a project builds with a copy of a flavor. Name one in place of the profile."
        )
    if hold_flavors.is_of_a_hold(need.flavor):
        raise BadInput(
            f"{need.flavor.name} is a hold's copy. Name the flavor that it was made from."
        )
    project = shares.project_id(Identity(observer.api).projects(), name, "--project")
    if need.resource_class not in specs.asked(need.flavor):
        raise Refused(f"{need.flavor.name} asks by an alias. {holding.WITHOUT_MDEVS}")
    if commands := hold_flavors.mending(observer.compute.flavors(), need.resource_class):
        create = f"openstack --os-placement-api-version=1.6 trait create {HELD}"
        raise Refused(
            f"any project could take the held slices with {some(list(commands), 5)}. Nothing was "
            f"changed. Run: {' && '.join([create, *commands.values()])}"
        )
    if (key := holds.key_for(project, [hold for _, hold in hold_flavors.in_force(cloud)])) is None:
        raise Refused("too many projects have holds. End some with nova-mig hold release.")
    flavor = hold_flavors.for_a_project(need.flavor, need.resource_class, key)
    return replace(need, flavor=flavor, project=project, key=key)


def _request(
    args: argparse.Namespace, observer: FleetObserver, cloud: Cloud, need: Need
) -> Request:
    what = need.flavor.name if need.flavor else need.profile or ""
    words = ["make-room", what, f"--count={args.count}", f"--hold={args.hold}"]
    words += moving_flags.scope_words(args)
    words += [f"--project={need.project}"] if need.project else []
    admin = record.admin(observer)
    same = numbers.fingerprint(shlex.join([admin, *words, args.reason])) if args.hold else 0
    renewed = holding.renewed(cards.gather(cloud).cards, same) if same else None
    key = renewed or secrets.randbelow(numbers.MOST_IDS - 1) + 1
    return Request(
        shlex.join(words),
        args.reason,
        pool.scope(observer, cloud, args.zone, args.aggregate, args.host),
        numbers.fingerprint(f"{admin} {need.resource_class or need.profile}"),
        need.flavor,
        tuple(sorted(need.staying)),
        args.max_moves,
        holding=Holding(admin, same, need.project, need.key, key, is_new=renewed is None),
    )


def _propose(
    args: argparse.Namespace,
    maker: RoomMaker,
    need: Need,
    cloud: Cloud,
    saved: SavedFleetPlan | None,
    begun: Sequence[Migration],
) -> tuple[Proposal, Error | None]:
    """With why it is not to be carried out."""
    if saved:
        proposal, refusal = maker.propose_within(cloud, saved.steps, begun)
    else:
        proposal, refusal = maker.propose(cloud, leaving=begun), None
    moves = count(len(proposal.plan.moves), "server")
    if proposal.found is None:
        return proposal, Refused(_why_not(args, need, proposal))
    if len(proposal.plan.moves) > args.max_moves:
        return proposal, Refused(
            f"the best way moves {moves}, and --max-moves is {args.max_moves}."
        )
    if not refusal and args.yes and proposal.plan.moves and not args.migrate:
        return proposal, Refused(f"{moves} must move. Add --migrate cold or live.")
    # While an earlier move is under way, its slice is not yet free in the cloud that is judged.
    return proposal, refusal or (
        None if begun else apply.refusal(proposal.pool.cloud, proposal.plan)
    )


def _why_not(args: argparse.Namespace, need: Need, proposal: Proposal) -> str:
    able = [
        card
        for card in proposal.pool.cards
        if room.profiles_for(card.report, need.profile, need.resource_class)
    ]
    if not able:
        return (
            f"no host that is in service and in scope maps {args.what} in its nova.conf. See "
            "config generate --map-once."
        )
    if proposal.search.was_cut_short:
        return "no way was found within the search's limit. Ask for fewer slices at a time."
    obstacles = list(proposal.search.obstacles.items())
    for subject, why in obstacles[:_MOST_OBSTACLES]:
        LOG.warning("nova-mig: %s: %s", subject, why)
    if len(obstacles) > _MOST_OBSTACLES:
        LOG.warning("nova-mig: and %d more like those.", len(obstacles) - _MOST_OBSTACLES)
    if held := sorted({hold.name for card in able for hold in card.holds}):
        LOG.warning(
            "nova-mig: held slices do not count: %s. See nova-mig hold list.", some(held, 5)
        )
    closed = sum(not card.can_change or card.is_spoken_for for card in able)
    others = "have those obstacles, " if obstacles else ""
    return (
        f"there is no way to have {args.count} free {args.what}. {count(len(able), 'card')} can "
        f"offer it, of which {closed} cannot be re-sliced now. The others {others}lack room, or "
        f"their servers can move{' live' if need.live else ''} nowhere in their zones: see "
        "nova-mig explain --server."
    )


def _show(args: argparse.Namespace, proposal: Proposal, begun: Sequence[Migration]) -> None:
    if args.format == "text":
        report.plan_text(terminal.console(), proposal.found, proposal.plan, begun)
        if proposal.plan.moves and proposal.search.was_cut_short:
            words = "The search reached its limit, so there may be a way with fewer moves."
            paragraph(terminal.console(), words)
        sys.stdout.flush()


def _end(
    args: argparse.Namespace,
    maker: RoomMaker,
    proposal: Proposal | None,
    failures: Sequence[Exception],
    seen: Pool,
) -> int:
    found, plan = (proposal.found, proposal.plan) if proposal else (None, None)
    hold = maker.request.hold_id
    if args.format == "json":
        whole = report.as_json(found, plan, maker.outcome, failures, seen.unchecked, hold)
        print(json.dumps({**whole, "dry_run": not args.yes}, indent=2))
    elif found and plan and not failures:
        what = f"{args.count} free {args.what}"
        if args.yes:
            words = report.verdict(what, found, plan, maker.outcome, hold)
        else:
            way = " --migrate cold" if plan.moves and not args.migrate else ""
            words = (
                f"That gives {what}, and moves {count(len(plan.moves), 'server')}. Add --yes{way}."
            )
        paragraph(terminal.console(), words, style="bold")
    return fleet_status(failures, seen.unchecked)
