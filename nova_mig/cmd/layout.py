"""nova-mig layout set, show and options, and drain and undrain."""

import argparse
import json
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from nova_mig.cmd import apply, flags, host
from nova_mig.cmd.signals import stop_on_signals
from nova_mig.cmd.unchecked import report_unchecked
from nova_mig.errors import BadInput, Refused, Unavailable
from nova_mig.host.apply import Applier, Outcome
from nova_mig.host.observe import Observer
from nova_mig.host.site import LiveHost
from nova_mig.model.goals import Goals
from nova_mig.model.host import Host
from nova_mig.model.labels import VERIFIED
from nova_mig.model.layout import Drain, Intents, Reslice
from nova_mig.model.managers import SLICER
from nova_mig.report import document, layouts, terminal, text
from nova_mig.rules.assessment import Assessment, assess
from nova_mig.rules.join.cards import Card, State
from nova_mig.rules.layouts import declarations, notation, requests, solver
from nova_mig.rules.layouts.requests import Refusal
from nova_mig.rules.plan import policies, turn_on

LOG = logging.getLogger(__name__)
T = TypeVar("T")
Ask = Callable[[Assessment, Card], Reslice | Drain | Refusal]


def run(args: argparse.Namespace) -> int:
    verb = args.verb if args.command == "layout" else args.command
    if verb in ("show", "options"):
        return _report(args)
    return {"set": _set, "drain": _drain, "undrain": _undrain}[verb](args)


def _card(result: Assessment, name: str) -> Card:
    try:
        return notation.card(result.view.cards.values(), name)
    except LookupError as error:
        raise BadInput(f"{error}.") from None


def _report(args: argparse.Namespace) -> int:
    result = assess(host.observe(args, new_host=True))
    named = [_card(result, args.gpu)] if args.gpu else result.view.cards.values()
    seen = [card for card in named if card.hardware]
    if args.format == "mig-parted":
        from nova_mig.conf import mig_parted

        gpus = [card.gpu for card in seen]
        print(
            mig_parted.dump(item for item in enumerate(result.host.gpus) if item[1] in gpus), end=""
        )
    else:
        _print_cards(args, result, seen)
    new = all(result.is_new(card) for card in named)
    blind = [u for u in result.unchecked if not (new and u in result.host.unchecked)]
    return int(report_unchecked(blind))


def _print_cards(args: argparse.Namespace, result: Assessment, seen: list[Card]) -> None:
    out, entries = terminal.console(), []
    for card in seen:
        room = requests.room_of(result, card)
        drained = bool(result.host.intents and result.host.intents.drain(card.address))
        entries.append(layouts.card_json(card, room, drained))
        if args.verb == "options" and room.profiles:
            found = requests.choices(result, card, every=args.all)
            entries[-1]["options"] = list(map(notation.spell, found))
            if args.format == "text":
                layouts.options(out, card, room, found)
        elif args.format == "text":
            layouts.show(out, card, room, drained)
    if args.format == "json":
        print(json.dumps({**document.audit(result), "gpus": entries}, indent=2))


def _granted(answer: T | Refusal) -> T:
    if isinstance(answer, Refusal):
        raise Refused(answer.reason)
    return answer


class _Change:
    """One command's change to one card."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.options = replace(flags.options(args), new_host=True)
        self.site = LiveHost(Observer(self.options, aggregates=True))
        self.first = assess(self.site.look())
        address, intents = notation.address(args.gpu), self.first.host.intents
        present = any(gpu.address == address for gpu in self.first.host.gpus)
        if (
            args.command == "undrain"
            and address
            and intents
            and intents.drain(address)
            and not present
        ):
            self.card = Card(address, None, State.NOT_READY)
        else:
            self.card = _card(self.first, args.gpu)
        self.stop, self._goals = stop_on_signals(), Goals()

    def require_sight(self, result: Assessment, *, of_card: bool = True) -> Card:
        card = result.view.cards[self.card.address]
        new = result.is_new(card) and result.host.intents is not None
        if of_card and card.state is State.UNREADABLE:
            raise Unavailable(f"could not check {card.address}: {card.reason}.")
        if result.host.unchecked and not new:
            entry = result.host.unchecked[0]
            raise Unavailable(f"could not check {entry.subject}: {entry.reason}")
        if of_card:
            _granted(requests.obstacle(result, card))
        return card

    def _judge(self, seen: Host) -> Assessment:
        return assess(seen, self._goals, [policies.only_card(self.card.address)])

    def make(self, ask: Ask, *, of_card: bool = True, turns_on: bool = False) -> int:
        """With turns_on, a card that is off first gets MIG mode and VFs, and is then asked."""
        self._goals = Goals(turn_on=frozenset([self.card.address] if turns_on else []))
        asked: list[Reslice | Drain] = []

        def intend(result: Assessment) -> Intents | None:
            card = self.require_sight(result, of_card=of_card)
            if turns_on and turn_on.is_off(card):
                return result.host.intents
            asked.append(_granted(ask(result, card)))
            assert result.host.intents
            return result.host.intents.with_(card.address, asked[0])

        if self.args.dry_run:
            result = self._judge(replace(self.first.host, intents=intend(self.first)))
            self._print_plan(result, fits=bool(asked))
            return self.finish(Outcome(result, result), asked[0]) if asked else 0
        outcome = Applier(self.site, self.stop, self._judge).run(intend)
        if not asked:
            cause = outcome.failures[0][1] if outcome.failures else "it still lacks MIG mode or VFs"
            raise Unavailable(f"{self.card.address}: {cause.rstrip('.')}.")
        return self.finish(outcome, asked[0])

    def _print_plan(self, result: Assessment, *, fits: bool) -> None:
        if self.args.format == "json":
            print(json.dumps(document.plan(result), indent=2))
        else:
            text.plan(terminal.console(), result)
        if not fits:
            LOG.warning(
                "nova-mig: %s would first get MIG mode and VFs. Whether the layout fits is "
                "unchecked, since the driver lists no profile until then.",
                self.card.address,
            )

    def finish(self, outcome: Outcome, asked: Reslice | Drain) -> int:
        after, address = outcome.after, self.card.address
        card = after.view.cards[address]
        if isinstance(asked, Reslice) and card.hardware:
            for line in requests.unmapped(after, card, asked.goal):
                LOG.warning("nova-mig: %s", line)
        if isinstance(asked, Reslice) and SLICER in after.host.managers:
            LOG.warning("nova-mig: %s undoes this at the next boot. Change its file too.", SLICER)
        if self.args.dry_run:
            return 0
        new = after.is_new(card) and (after.doubt or after.host.unchecked)
        now = requests.room_of(after, card).now if card.hardware and card.hardware.mig else None
        if self.args.format == "json" or not new:
            apply.print_outcome(self.args, outcome)
        if self.args.format == "text" and now is not None:
            terminal.paragraph(
                terminal.console(), f"{address} now has: {notation.spell(now)}", style="bold"
            )
        if self.stop.is_set() and after.steps:
            raise Unavailable("stopped by a signal. Run this again, or nova-mig apply, to finish.")
        if outcome.failures or after.steps or (not new and report_unchecked(after.unchecked)):
            return 1
        if isinstance(asked, Reslice) and solver.counts(now or ()) != solver.counts(asked.goal):
            raise Refused("a server took a slice meanwhile, so the layout no longer fits.")
        return 3 if after.errors and not new else 0


def _set(args: argparse.Namespace) -> int:
    try:
        wanted = notation.slices(args.profiles)
        if not wanted and [word.lower() for word in args.profiles] != ["none"]:
            raise ValueError("no profile is named. For an empty card, write none")
    except ValueError as error:
        raise BadInput(f"{error}.") from None
    change = _Change(args)
    card = change.require_sight(change.first)
    declared = declarations.declared_for(change.first.host, card, change.options.declared())

    def target(card: Card) -> solver.Counts:
        assert card.hardware
        try:
            return notation.counts(card.hardware.profiles, wanted)
        except LookupError as error:
            raise BadInput(f"{error}.") from None

    def ask(result: Assessment, card: Card) -> Reslice | Refusal:
        refusal = requests.against_a_layout(result, card, declared, wanted)
        return refusal or requests.to_layout(result, card, target(card))

    _granted(requests.against_a_layout(change.first, card, declared, wanted))
    if card.hardware and card.hardware.mig:
        _granted(ask(change.first, card))
    elif cause := requests.unknown_profile(card, wanted):
        raise BadInput(f"{cause}.")
    return change.make(ask, turns_on=True)


def _drain(args: argparse.Namespace) -> int:
    change = _Change(args)
    _granted(requests.against_a_drain(change.first, change.card))
    only_fenced = requests.is_drained_by_fences(change.first, change.card)
    status = change.make(requests.to_drain, of_card=not only_fenced)
    LOG.warning(
        "nova-mig: Nova can undo a fence, so the drain is airtight only for flavors that require "
        "%s. The agent, or nova-mig apply, takes each slice away as its server leaves.",
        VERIFIED,
    )
    return status


def _forget(change: _Change, why: str, then: str = "") -> int:
    if not change.args.dry_run:
        with change.site.lock():
            if intents := change.site.look().intents:
                change.site.save_intents(intents, intents.with_(change.card.address, None))
    verb = "would be" if change.args.dry_run else "is"
    LOG.warning("nova-mig: %s, so its drain %s forgotten.%s", why, verb, then)
    return 0


def _undrain(args: argparse.Namespace) -> int:
    change = _Change(args)
    if change.card.gpu is None:
        # Or the drain would empty the next card that is fitted there.
        return _forget(change, f"no card is at {change.card.address}")

    def kept(result: Assessment) -> Drain:
        drain = result.host.intents.drain(change.card.address) if result.host.intents else None
        if drain is None:
            raise BadInput(f"{change.card.address} is not drained. nova-mig layout show tells.")
        return drain

    if not kept(change.first).layout and change.first.view.is_time_sliced(change.card):
        then = " The agent, or nova-mig apply, offers it again."
        return _forget(change, f"{change.card.address} has no slices to bring back", then)
    change.require_sight(change.first)
    return change.make(lambda r, card: requests.to_undrain(r, card, kept(r)), turns_on=True)
