"""nova-mig layout set, show and options."""

import argparse
import json
import logging

from nova_mig.cmd import config, drain, host
from nova_mig.cmd.change import Change, Request, card_named, granted, require_sight
from nova_mig.cmd.unchecked import exit_status
from nova_mig.errors import BadInput
from nova_mig.host.host_systems import THIS_HOST, HostSystems
from nova_mig.model.intents import Drain, Reslice
from nova_mig.output import document, layouts, terminal
from nova_mig.rules.host.assessment import Assessment, assess
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.layouts import declarations, requests
from nova_mig.rules.host.layouts.requests import Refusal
from nova_mig.rules.slices import notation, solver

LOG = logging.getLogger(__name__)


def run(args: argparse.Namespace, systems: HostSystems = THIS_HOST) -> int:
    return (_set if args.verb == "set" else _report)(args, systems)


def _report(args: argparse.Namespace, systems: HostSystems) -> int:
    result = assess(host.observe(args, systems, new_host=True))
    named = [card_named(result, args.gpu)] if args.gpu else result.view.cards.values()
    seen = [card for card in named if card.hardware]
    if args.format == "mig-parted":
        from nova_mig.conf import mig_parted

        gpus = [card.gpu for card in seen]
        print(
            mig_parted.dump(item for item in enumerate(result.host.gpus) if item[1] in gpus), end=""
        )
    else:
        _print_cards(args, result, seen)
    for card in (card for card in named if card.gpu and not card.hardware):
        LOG.warning(
            "nova-mig: %s is left out, since it was not read: %s.", card.address, card.reason
        )
    if not result.host.gpus:
        LOG.warning("nova-mig: this host has no NVIDIA card.")
    new = all(result.is_new(card) for card in named)
    blind = [u for u in result.unchecked if not (new and u in result.host.unchecked)]
    return exit_status(blind)


def _print_cards(args: argparse.Namespace, result: Assessment, seen: list[Card]) -> None:
    out, entries = terminal.console(), []
    for card in seen:
        layout = requests.layout_of(result, card)
        drained = result.host.intents.drain(card.address) if result.host.intents else None
        entries.append(layouts.card_json(card, layout, drained))
        if args.verb == "options" and layout.profiles:
            found = requests.choices(result, card, every=args.all)
            entries[-1]["options"] = list(map(notation.spell, found))
            if args.format == "text":
                layouts.options(out, card, layout, found)
        elif args.format == "text":
            layouts.show(out, card, layout, drained)
        if args.verb == "options" and not layout.profiles:
            LOG.warning("nova-mig: %s lists no profile outside MIG mode.", card.address)
    if args.format == "json":
        print(json.dumps({**document.audit(result), "gpus": entries}, indent=2))


def _wanted(args: argparse.Namespace) -> tuple[tuple[str, int], ...]:
    if args.reason and not args.drain:
        raise BadInput("--reason is for a drain. Add --drain.")
    try:
        wanted = notation.slices(args.profiles)
        if not wanted and [word.lower() for word in args.profiles] != ["none"]:
            raise ValueError("no profile is named. For an empty card, write none")
    except ValueError as error:
        raise BadInput(f"{error}.") from None
    return wanted


def _vgpu_type(result: Assessment, card: Card, target: solver.Counts, text: str) -> str:
    assert card.hardware
    if card.has_mdevs:
        raise BadInput(f"--vgpu-type: {card.address} has mdevs, whose types nova.conf sets.")
    fitting = [kind for kind in card.hardware.types if kind.profile_id in target]
    if (name := config.type_named(result.view, text)) not in (kind.id for kind in fitting):
        known = ", ".join(kind.short_name for kind in fitting) or "none"
        raise BadInput(f"--vgpu-type: those slices do not take {text[:60]}; they take {known}.")
    return name


def _set(args: argparse.Namespace, systems: HostSystems) -> int:
    wanted, change = _wanted(args), Change(args, systems)
    first = change.first
    card = require_sight(first, card_named(first, args.gpu).address)
    declared = declarations.declared_for(first.host, card, change.options.declared())

    def ask(result: Assessment, card: Card) -> Reslice | Drain | Refusal:
        assert card.hardware
        granted(requests.against_a_layout(result, card, declared, wanted, may_drain=args.drain))
        try:
            target = notation.counts(card.hardware.profiles, wanted)
        except LookupError as error:
            raise BadInput(f"{error}.") from None
        kind = _vgpu_type(result, card, target, args.vgpu_type) if args.vgpu_type else None
        if args.drain:
            return requests.to_layout_or_drain(result, card, target, kind, args.reason)
        return requests.to_layout(result, card, target, kind)

    # What can be refused now is refused before the card is turned on.
    granted(requests.against_a_layout(first, card, declared, wanted, may_drain=args.drain))
    if card.hardware and card.hardware.mig:
        granted(ask(first, card))
    elif cause := requests.unknown_profile(card, wanted):
        raise BadInput(f"{cause}.")
    status = change.make([Request(card.address, ask, turns_on=True)])
    if isinstance(change.asked.get(card.address), Drain):
        lines = " nova-mig config generate then prints its lines for nova.conf."
        LOG.warning(
            "nova-mig: %s %s drained. The agent, or nova-mig apply, re-slices it once the servers "
            "in the way have left.%s",
            card.address,
            "would be" if args.dry_run else "is",
            "" if card.has_mdevs else lines,
        )
        drain.warn_of_limits(first, [card])
    return status
