"""nova-mig make-room."""

import argparse
import json
import logging
import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from nova_mig.cmd import explain
from nova_mig.errors import BadInput, Exit, Refused
from nova_mig.fleet import make_room
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.pool import read_pool
from nova_mig.model.cloud import Cloud
from nova_mig.model.host import Unchecked
from nova_mig.model.labels import OUR_PREFIX
from nova_mig.output import document, terminal
from nova_mig.output import pool as report
from nova_mig.output.terminal import paragraph
from nova_mig.rules.channel import numbers
from nova_mig.rules.fleet.audit import explain as flavors
from nova_mig.rules.fleet.audit import specs
from nova_mig.rules.fleet.plan import cards, room
from nova_mig.rules.fleet.plan.cards import ReportedCard
from nova_mig.rules.fleet.plan.room import Need, RoomPlan
from nova_mig.rules.slices import notation
from nova_mig.rules.words import count
from nova_mig.systems.linux.signals import stop_on_signals
from nova_mig.systems.openstack.cloud_api import CloudApi

LOG = logging.getLogger(__name__)


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    _check_flags(args)
    times = make_room.Times(args.wait, args.hold * 60)
    cloud, pool, unchecked = read_pool(observer)
    need = _need(args, observer, cloud, pool)
    if args.yes and args.migrate and make_room.finish_earlier_moves(observer, pool, need, times):
        _, pool, unchecked = read_pool(observer)
    search = room.Search(pool, need, make_room.MovableServers(observer, args.migrate))
    found = search.run()
    _print(args, found, unchecked, is_cheapest=not search.was_cut_short)
    if found is None:
        raise Refused(_why_not(args, pool, need, search))
    if args.yes and found.moves and not args.migrate:
        raise Refused(f"{count(len(found.moves), 'server')} must move. Add --migrate cold or live.")
    if args.yes:
        sys.stdout.flush()
        make_room.RoomMaker(observer, found, need, times, stop_on_signals()).run(
            wait=not args.no_wait
        )
    if args.format == "text":
        paragraph(terminal.console(), _verdict(args, found), style="bold")
    return Exit.DONE


def _check_flags(args: argparse.Namespace) -> None:
    if not 1 <= args.count <= room.MOST_SLICES:
        raise BadInput(f"--count must be from 1 to {room.MOST_SLICES}.")
    if args.hold * 60 > numbers.LONGEST_SECONDS:
        raise BadInput(f"--hold can be at most {numbers.LONGEST_SECONDS // 60} minutes.")
    if args.no_wait and (args.migrate or not args.yes):
        if args.migrate:
            raise BadInput("each migration is followed to its end. Leave out --no-wait.")
        LOG.warning("nova-mig: without --yes there is nothing to wait for.")


def _need(
    args: argparse.Namespace, observer: FleetObserver, cloud: Cloud, pool: Sequence[ReportedCard]
) -> Need:
    need = Need(args.count, live=args.migrate == "live")
    if re.fullmatch(r"(mig )?(\d+c\.)?\d+g\.\d+gb[\w.+-]*", args.what.strip(), re.IGNORECASE):
        try:
            ((name, _),) = notation.slices([args.what])
        except ValueError as error:
            raise BadInput(f"{error}.") from None
        known = sorted(cards.profile_names(pool))
        if name not in known:
            raise BadInput(
                f"no card in service has the profile {name}; they have "
                f"{', '.join(known) or 'none'}."
            )
        return replace(need, profile=name, purpose=numbers.fingerprint(name))
    flavor = explain.flavor_named(observer, args.what)
    offered = {offer.resource_class for card in pool for offer in card.report.offers}
    wanted = specs.slices(flavor, offered) | flavors.wanted(cloud, flavor)
    if wanted.total() != 1:
        raise BadInput(
            f"{flavor.name} asks for {count(wanted.total(), 'slice')}, and not for one. Name a "
            "profile with --count, or for an alias add --aliases."
        )
    asked = {
        trait for group in specs.groups(flavor) for trait in (*group.required, *group.forbidden)
    }
    if traits := sorted(trait for trait in asked if not trait.startswith(OUR_PREFIX)):
        LOG.warning(
            "nova-mig: %s is not taken into account. Check with explain.", ", ".join(traits)
        )
    (name,) = wanted
    root = specs.on_the_root(flavor)
    return replace(need, resource_class=name, root=root, purpose=numbers.fingerprint(name))


def _why_not(
    args: argparse.Namespace, pool: Sequence[ReportedCard], need: Need, search: room.Search
) -> str:
    able = [
        card for card in pool if room.profiles_for(card.report, need.profile, need.resource_class)
    ]
    if not able:
        return f"no reporting host's nova.conf offers {args.what}. See config generate --map-once."
    if search.was_cut_short:
        return "no way was found within the search's limit. Ask for fewer slices at a time."
    closed = sum(not card.can_change or card.is_spoken_for(need.purpose) for card in able)
    how = " live" if need.live else ""
    return (
        f"there is no way to have {args.count} free {args.what}. {count(len(able), 'card')} can "
        f"offer it, of which {closed} cannot be re-sliced now. The others lack room, or their "
        f"servers can move{how} nowhere: see nova-mig explain --server."
    )


def _print(
    args: argparse.Namespace,
    found: RoomPlan | None,
    unchecked: list[Unchecked],
    *,
    is_cheapest: bool,
) -> None:
    changed = {card: found.after(card) for card in found.wanted} if found else {}
    moves = found.moves if found else ()
    if args.format == "json":
        plan = {
            "version": document.VERSION,
            "dry_run": not args.yes,
            "possible": found is not None,
            "gpus": [report.card_json(card, *after) for card, after in changed.items()],
            "moves": [
                {
                    "server": m.server.uuid,
                    "from": m.source.node.name,
                    "to": m.destination.node.name,
                }
                for m in moves
            ],
            "unchecked": document.unchecked(unchecked),
        }
        print(json.dumps(plan, indent=2))
        return
    out = terminal.console()
    for card, after in changed.items():
        report.card_text(out, card, *after)
    for move in moves:
        names = move.server.uuid, move.source.node.name, move.destination.node.name
        paragraph(out, "Move {} from {} to {}.".format(*names))
    if moves and not is_cheapest:
        paragraph(out, "The search reached its limit, so there may be a way with fewer moves.")


def _verdict(args: argparse.Namespace, found: RoomPlan) -> str:
    what = f"{args.count} free {args.what}"
    if not args.yes:
        flags = "--yes --migrate cold, or live" if found.moves and not args.migrate else "--yes"
        return f"That gives {what}, and moves {count(len(found.moves), 'server')}. Add {flags}."
    state = f"The agents have been asked for {what}." if args.no_wait else f"Nova offers {what}."
    return f"{state} For {args.hold} minutes neither balance nor keep_free takes that away."
