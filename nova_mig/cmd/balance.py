"""nova-mig balance."""

import argparse
import dataclasses
import json
import logging
from collections.abc import Sequence
from dataclasses import replace

from nova_mig.cmd.unchecked import fleet_status
from nova_mig.errors import BadInput
from nova_mig.fleet import apply, pool
from nova_mig.fleet.demand import recent
from nova_mig.fleet.observe import FleetObserver
from nova_mig.fleet.pool import Pool
from nova_mig.model.channel import Mark
from nova_mig.model.cloud import Cloud
from nova_mig.model.fleet_plan import DeleteFlavor, FleetOutcome, FleetPlan, Request, State
from nova_mig.model.layout import Layout
from nova_mig.output import document, terminal
from nova_mig.output import pool as report
from nova_mig.output.terminal import paragraph, table, text
from nova_mig.rules.fleet.audit import hold_flavors
from nova_mig.rules.fleet.plan import balance, demand
from nova_mig.rules.fleet.plan.cards import ReportedCard, profile_names, up_to_date
from nova_mig.rules.fleet.plan.demand import Market
from nova_mig.rules.slices import notation
from nova_mig.rules.words import count, some
from nova_mig.systems.openstack.cloud_api import CloudApi

LOG = logging.getLogger(__name__)


def _bound(flag: str, words: Sequence[str], cards: Sequence[ReportedCard]) -> dict[str, int]:
    try:
        found = dict(notation.slices(words))
    except ValueError as error:
        raise BadInput(f"{flag}: {error}.") from None
    for name in sorted(found.keys() - profile_names(cards)):
        LOG.warning("nova-mig: %s: no card in service has the profile %s.", flag, name)
    return found


def _bounds(
    args: argparse.Namespace, cards: Sequence[ReportedCard]
) -> tuple[dict[str, int], dict[str, int]]:
    floors, ceilings = (
        _bound("--floor", args.floor, cards),
        _bound("--ceiling", args.ceiling, cards),
    )
    for name in (name for name in floors if floors[name] > ceilings.get(name, floors[name])):
        raise BadInput(f"the floor of {name} is above its ceiling. Lower it.")
    return floors, ceilings


def _markets(observer: FleetObserver, cloud: Cloud, cards: Sequence[ReportedCard]) -> list[Market]:
    """With any of that unread, a slice that is needed could be traded for one that is not."""
    flavors, requests = (
        cloud.flavors,
        observer.attempt("recent requests", lambda: recent(observer, cloud)),
    )
    if flavors is None or requests is None or cloud.aggregates is None:
        LOG.warning("nova-mig: no card changes while Nova is away, except with --placement-only.")
        return []
    matcher = demand.Matcher(cloud, cards)
    return demand.markets(cards, matcher.usable(flavors), matcher.asks(requests, flavors))


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    if args.quiet and not (args.yes and args.format == "text"):
        raise BadInput("--quiet is for a timer's pass. Add --yes, and no --format.")
    if args.zone and args.placement_only:
        raise BadInput("only Nova knows the zones. Leave out --placement-only, or use --host.")
    cloud = pool.read(observer, placement_only=args.placement_only)
    request = Request(
        "balance", hosts=pool.scope(observer, cloud, args.zone, args.aggregate, args.host)
    )
    seen = pool.gather(cloud, request)
    cards = demand.sliced(map(up_to_date, seen.cards))
    floors, ceilings = _bounds(args, seen.cards)
    if args.placement_only:
        markets = demand.markets(cards, demand.by_use(cards), ())
    else:
        cloud = replace(cloud, flavors=observer.attempt("flavors", observer.compute.flavors))
        markets = _markets(observer, cloud, cards)
    is_blind = not (markets or args.placement_only) and bool(observer.unchecked)
    planned = balance.plan(
        cards, markets, balance.Bounds(floors, ceilings, 0 if is_blind else args.max_cards)
    )
    if planned.layouts or not args.quiet:
        _warn(seen)
    ended = (DeleteFlavor(f.id) for f in hold_flavors.ended(cloud, cloud.flavors or ()))
    plan = FleetPlan(request, (*balance.steps(planned), *ended))
    outcome = apply.run(observer, cloud, plan, args.record, really=args.yes)
    layouts = {}
    for (card, layout), result in zip(planned.layouts.items(), outcome.results, strict=False):
        if result.state is State.SKIPPED:
            LOG.info("%s: %s", card, result.error)
        elif result.state is not State.FAILED:
            layouts[card] = layout
    _tell_of_flavors(outcome, really=args.yes)
    unchecked = [*seen.unchecked, *observer.unchecked]
    if args.format == "json":
        whole = {
            "version": document.VERSION,
            "dry_run": not args.yes,
            "profiles": [dataclasses.asdict(each) for each in planned.demand],
            "gpus": [
                {**report.card_json(c, layout, c.report.busy), "why": planned.reasons[c]}
                for c, layout in layouts.items()
            ],
            "errors": [str(error) for error in outcome.failures],
            "unchecked": document.unchecked(unchecked),
        }
        print(json.dumps(whole, indent=2))
    elif args.yes:
        for card, layout in layouts.items():
            terminal.console().print(text(f"Asked {_line(planned, card, layout)}"))
        if not (layouts or args.quiet):
            print("No card changes.")
    else:
        _print(planned, seen.cards)
    return fleet_status(outcome.failures, unchecked)


def _tell_of_flavors(outcome: FleetOutcome, *, really: bool) -> None:
    for result in outcome.results:
        if isinstance(result.step, DeleteFlavor) and not result.error:
            verb = "Deleted" if really else "Would delete"
            LOG.info("%s the flavor %s, whose hold has ended.", verb, result.step.subject)


def _warn(seen: Pool) -> None:
    seen.warn()
    if hosts := sorted({c.node.name for c in seen.cards if Mark.KEEP_FREE_UNMET in c.report.marks}):
        LOG.warning("nova-mig: the cards of %s can never meet their keep_free.", some(hosts, 5))


def _line(planned: balance.Balance, card: ReportedCard, layout: Layout) -> str:
    return f"{card} for {notation.spell(layout - card.report.slices)}: {planned.reasons[card]}."


def _print(planned: balance.Balance, cards: Sequence[ReportedCard]) -> None:
    out = terminal.console()
    rows = [[text(str(cell)) for cell in dataclasses.astuple(each)] for each in planned.demand]
    table(out, ["PROFILE", "BUSY", "NO HOST", "FREE", "WANTED FREE"], rows, numbers=True)
    out.print()
    for card, layout in planned.layouts.items():
        report.card_text(out, card, layout, card.report.busy)
        paragraph(out, f"{planned.reasons[card]}.", "  why    ")
    if planned.layouts:
        verdict = f"{count(len(planned.layouts), 'card')} would change. Add --yes."
    elif any(map(balance.is_ours, cards)):
        verdict = "No change of idle space would meet that better."
    else:
        verdict = (
            "No card may change now: each is declared, held, without mdevs, or on a host "
            "with keep_free or without accept_layouts."
        )
    paragraph(out, verdict, style="bold")
