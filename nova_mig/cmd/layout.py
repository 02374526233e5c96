"""nova-mig layout set, show and options, and drain and undrain."""

import argparse
import json
import logging
from collections.abc import Callable
from dataclasses import replace

from nova_mig.cmd import flags, host
from nova_mig.cmd.unchecked import report_unchecked
from nova_mig.errors import BadInput, Refused, Unavailable
from nova_mig.host.actions import hardware
from nova_mig.host.apply import Applier, Outcome
from nova_mig.host.observe import Observer
from nova_mig.model.gpu import profile_in
from nova_mig.model.labels import VERIFIED
from nova_mig.model.layout import Drain, Intents, Reslice
from nova_mig.model.managers import SLICER
from nova_mig.report import document, layouts, terminal, text
from nova_mig.rules.assessment import Assessment, assess
from nova_mig.rules.join import cards
from nova_mig.rules.join.cards import Card, State
from nova_mig.rules.layouts import declarations, notation, requests, solver
from nova_mig.rules.layouts.requests import Refusal
from nova_mig.rules.plan import repair, reslice
from nova_mig.systems.linux import runtime

LOG = logging.getLogger(__name__)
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
    new = all(reslice.is_new(result.view, result.shares, card) for card in named)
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


class _Change:
    """One command's change to one card."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.options = replace(flags.options(args), new_host=True)
        self.observer = Observer(self.options, aggregates=True)
        self.first = assess(self.observer.observe())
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
        self.stop = host.stop_on_signals()

    def require_sight(self, result: Assessment, *, of_card: bool = True) -> Card:
        card = result.view.cards[self.card.address]
        new = reslice.is_new(result.view, result.shares, card) and result.host.intents is not None
        if of_card and card.state is State.UNREADABLE:
            raise Unavailable(f"could not check {card.address}: {card.reason}.")
        if result.host.unchecked and not new:
            entry = result.host.unchecked[0]
            raise Unavailable(f"could not check {entry.subject}: {entry.reason}")
        if of_card and (refusal := requests.obstacle(result, card)):
            raise Refused(refusal.reason)
        return card

    def turn_on(self) -> bool:
        """False if a dry run cannot go on, since the driver lists no profile without MIG mode."""
        if not requests.is_off(self.card):
            return True
        if self.args.dry_run:
            LOG.info("%s would first get MIG mode and VFs.", self.card.address)
            return False
        with runtime.host_lock(self.options.lock_timeout):
            try:
                hardware.turn_on(self.card, self.options, self.stop)
            except Unavailable as error:
                raise Unavailable(f"{self.card.address}: {error}.") from None
        return True

    def _only_this_card(self, result: Assessment) -> Assessment:
        steps = repair.only_on(result.view, self.card.address, result.steps)
        return replace(result, steps=tuple(steps))

    def make(self, ask: Ask, *, of_card: bool = True) -> tuple[Outcome, Reslice | Drain]:
        asked: list[Reslice | Drain] = []

        def intend(result: Assessment) -> Intents:
            answer = ask(result, self.require_sight(result, of_card=of_card))
            if isinstance(answer, Refusal):
                raise Refused(answer.reason)
            asked.append(answer)
            assert result.host.intents
            return result.host.intents.with_(self.card.address, asked[0])

        if self.args.dry_run:
            result = self._only_this_card(
                assess(replace(self.first.host, intents=intend(self.first)))
            )
            if self.args.format == "json":
                print(json.dumps(document.plan(result), indent=2))
            else:
                text.plan(terminal.console(), result)
            return Outcome(result, result), asked[0]
        outcome = Applier(self.observer, self.stop, amend=self._only_this_card).run(intend)
        self.observer.memento.keep(outcome.after)
        return outcome, asked[0]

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
        new = reslice.is_new(after.view, after.shares, card) and (
            after.doubt or after.host.unchecked
        )
        now = requests.room_of(after, card).now if card.hardware and card.hardware.mig else None
        if self.args.format == "json" or not new:
            host.print_outcome(self.args, outcome)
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


def _check_names(card: Card, wanted: tuple[tuple[str, int], ...]) -> None:
    """Before MIG mode is on, only the vGPU types tell, roughly, which profiles the card has."""
    assert card.hardware
    known = sorted({name for kind in card.hardware.types if (name := profile_in(kind.name))})
    if not known and not any(kind.profile_id is not None for kind in card.hardware.types):
        raise Refused(f"{card.address} ({card.hardware.name}) lists no vGPU type for MIG.")
    for name, _ in wanted:
        if known and not name.isdecimal() and not any(notation.is_near(name, k) for k in known):
            raise BadInput(
                f"the card has no profile {name}; it has the like of {', '.join(known)}."
            )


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

    def ask(result: Assessment, card: Card) -> Reslice:
        _refuse_if_drained(result, card)
        if isinstance(answer := requests.to_layout(result, card, target(card)), Refusal):
            raise Refused(answer.reason)
        return answer

    if declared and declared.slices is not None and dict(declared.slices) != dict(wanted):
        raise Refused(
            f"{declared.source} declares this card's layout, and the agent would restore it. "
            "Change it there."
        )
    _refuse_if_drained(change.first, card)
    if card.hardware and card.hardware.mig:
        ask(change.first, card)
    else:
        _check_names(card, wanted)
    return change.finish(*change.make(ask)) if change.turn_on() else 0


def _refuse_if_drained(result: Assessment, card: Card) -> None:
    if result.host.intents and result.host.intents.drain(card.address):
        raise Refused(f"{card.address} is drained. Run nova-mig undrain first.")


def _drain(args: argparse.Namespace) -> int:
    change = _Change(args)
    # A card that is sick or not ready is the very one to be serviced.
    sick = change.card.state in (State.UNREADABLE, State.NOT_READY)
    only_fenced = sick or change.first.view.is_time_sliced(change.card)
    if change.card.vfio:
        raise Refused(
            f"Nova can take any VF of {change.card.address} that device_spec offers, with a vGPU "
            "or without. To drain it, take its VFs out of device_spec and restart nova-compute."
        )
    if not only_fenced and not cards.is_sliceable(change.card):
        raise Refused(f"{change.card.address} has no vGPUs that nova-mig manages.")
    status = change.finish(*change.make(requests.to_drain, of_card=not only_fenced))
    LOG.warning(
        "nova-mig: Nova can undo a fence, so the drain is airtight only for flavors that require "
        "%s. The agent, or nova-mig apply, takes each slice away as its server leaves.",
        VERIFIED,
    )
    return status


def _forget(change: _Change, why: str, then: str = "") -> int:
    if not change.args.dry_run:
        with runtime.host_lock(change.options.lock_timeout):
            if intents := change.observer.observe().intents:
                change.observer.save_intents(intents.with_(change.card.address, None))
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
    if not change.turn_on():
        return 0
    return change.finish(*change.make(lambda r, card: requests.to_undrain(r, card, kept(r))))
