"""nova-mig balance."""

import argparse
import dataclasses
import functools
import json
import logging
from collections.abc import Sequence

from nova_mig.cmd.unchecked import report_unchecked
from nova_mig.errors import BadInput, Exit
from nova_mig.fleet import wishing
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.pool import read_pool
from nova_mig.model.channel import CardProvider, Mark
from nova_mig.model.cloud import Cloud
from nova_mig.output import document, terminal
from nova_mig.output import pool as report
from nova_mig.output.terminal import paragraph, table, text
from nova_mig.rules.fleet.audit import specs
from nova_mig.rules.fleet.plan import balance
from nova_mig.rules.fleet.plan.cards import ReportedCard, profile_names
from nova_mig.rules.slices import notation
from nova_mig.rules.words import count, some
from nova_mig.systems.openstack.cloud_api import CloudApi

LOG = logging.getLogger(__name__)
_WISH_SECONDS = 600  # After that the plan is too old to be carried out.


def _bound(flag: str, words: Sequence[str], pool: Sequence[ReportedCard]) -> dict[str, int]:
    try:
        found = dict(notation.slices(words))
    except ValueError as error:
        raise BadInput(f"{flag}: {error}.") from None
    for name in sorted(found.keys() - profile_names(pool)):
        LOG.warning("nova-mig: %s: no card in service has the profile %s.", flag, name)
    return found


def _failed_classes(observer: FleetObserver, cloud: Cloud) -> list[str]:
    since = cloud.observed_at - balance.UNMET_SECONDS
    lives = observer.attempt(
        "builds that found no host", lambda: observer.compute.lives(since, only_changed=True)
    )
    failed = (life for life in lives or () if life.found_no_host and life.created >= since)
    return [name for life in failed for name in specs.asked(life.flavor)]


def _is_as_planned(card: ReportedCard, provider: CardProvider) -> bool:
    return wishing.id_on(provider) is None and provider.traits == card.provider.traits


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    cloud, pool, unheard = read_pool(observer, placement_only=args.placement_only)
    floors, ceilings = _bound("--floor", args.floor, pool), _bound("--ceiling", args.ceiling, pool)
    for name in (name for name in floors if floors[name] > ceilings.get(name, floors[name])):
        raise BadInput(f"the floor of {name} is above its ceiling. Lower it.")
    unmet = balance.unmet_by_profile(
        pool, [] if args.placement_only else _failed_classes(observer, cloud)
    )
    planned = balance.plan(pool, unmet, balance.Bounds(floors, ceilings, args.max_cards))
    if hosts := sorted({c.node.name for c in pool if Mark.KEEP_FREE_UNMET in c.report.marks}):
        LOG.warning("nova-mig: the cards of %s can never meet their keep_free.", some(hosts, 5))
    layouts = dict(planned.layouts)
    for card, layout in planned.layouts.items() if args.yes else ():
        wish = wishing.new_wish(card, layout - card.report.busy, _WISH_SECONDS)
        if not wishing.swap(
            observer.placement.card_providers, card, wish, functools.partial(_is_as_planned, card)
        ):
            LOG.info("%s has changed meanwhile, and is left for the next pass.", card)
            del layouts[card]
    done = dataclasses.replace(planned, layouts=layouts)
    if args.format == "json":
        whole = {
            "version": document.VERSION,
            "dry_run": not args.yes,
            "profiles": [dataclasses.asdict(each) for each in done.demand],
            "gpus": [report.card_json(c, layout, c.report.busy) for c, layout in layouts.items()],
            "unchecked": document.unchecked([*unheard, *observer.unchecked]),
        }
        print(json.dumps(whole, indent=2))
    else:
        _print(args, done, pool)
    return Exit.FAILED if report_unchecked(observer.unchecked) or unheard else Exit.DONE


def _print(args: argparse.Namespace, done: balance.Balance, pool: Sequence[ReportedCard]) -> None:
    out = terminal.console()
    rows = [[text(str(cell)) for cell in dataclasses.astuple(each)] for each in done.demand]
    table(out, ["PROFILE", "BUSY", "NO HOST", "FREE", "WANTED FREE"], rows, numbers=True)
    out.print()
    for card, layout in done.layouts.items():
        report.card_text(out, card, layout, card.report.busy)
    if done.layouts:
        number = count(len(done.layouts), "card")
        verdict = f"Asked for {number}." if args.yes else f"{number} would change. Add --yes."
    elif any(map(balance.is_ours, pool)):
        verdict = "No change of idle space would meet that better."
    else:
        verdict = (
            "No card may change now: each is declared, held, without mdevs, or on a host "
            "with keep_free or without accept_layouts."
        )
    paragraph(out, verdict, style="bold")
