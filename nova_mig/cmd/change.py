"""One command's change to the layouts or the drains of some cards."""

import argparse
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from nova_mig.cmd import apply, flags
from nova_mig.cmd.unchecked import report_unchecked
from nova_mig.errors import BadInput, Exit, Refused, Unavailable
from nova_mig.host.apply import Applier, Outcome
from nova_mig.host.host_systems import HostSystems
from nova_mig.host.observe import Observer
from nova_mig.host.site import LiveHost
from nova_mig.model.address import PciAddress
from nova_mig.model.goals import Goals
from nova_mig.model.host import Host
from nova_mig.model.intents import Drain, Intents, Reslice
from nova_mig.model.managers import SLICER
from nova_mig.output import document, generated, terminal, text
from nova_mig.rules.host import outlook
from nova_mig.rules.host.assessment import Assessment, assess
from nova_mig.rules.host.config import pci_lines
from nova_mig.rules.host.config.pci_lines import CardLines, Choices
from nova_mig.rules.host.frameworks import vfio_layouts
from nova_mig.rules.host.join import cards
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.layouts import requests, turn_on
from nova_mig.rules.host.layouts.requests import Refusal
from nova_mig.rules.host.plan import policies
from nova_mig.rules.slices import notation, solver
from nova_mig.systems.linux import user

LOG = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    card: PciAddress
    ask: Callable[[Assessment, Card], Reslice | Drain | Refusal | None]  # None ends a drain.
    slices: bool = True  # It may make or destroy some, so the card must answer and allow that.
    turns_on: bool = False  # A card that is off first gets MIG mode and VFs, and is then asked.


def card_named(result: Assessment, name: str) -> Card:
    try:
        return cards.named(result.view.cards.values(), name)
    except LookupError as error:
        raise BadInput(f"{error}.") from None


def granted(answer: T | Refusal) -> T:
    if isinstance(answer, Refusal):
        raise Refused(answer.reason)
    return answer


def require_sight(result: Assessment, address: PciAddress, *, slices: bool = True) -> Card:
    card = result.view.cards[address]
    new = result.is_new(card) and result.host.intents is not None
    if slices and card.state is Readiness.UNREADABLE:
        raise Unavailable(f"could not check {card.address}: {card.reason}.")
    if result.host.unchecked and not new:
        entry = result.host.unchecked[0]
        raise Unavailable(f"could not check {entry.subject}: {entry.reason}")
    if slices:
        granted(requests.obstacle(result, card))
    return card


class Change:
    def __init__(self, args: argparse.Namespace, systems: HostSystems) -> None:
        self.args = args
        self.options = replace(flags.options(args), new_host=True)
        self.site = LiveHost(Observer(self.options, aggregates=True, systems=systems))
        self.first = assess(self.site.look())
        self._stop = systems.stop_on_signals()
        self._requests: Sequence[Request] = ()
        self.asked: dict[PciAddress, Reslice | Drain | None] = {}

    def _judge(self, seen: Host) -> Assessment:
        goals = Goals(turn_on=frozenset(each.card for each in self._requests if each.turns_on))
        return assess(seen, goals, [policies.only_cards({each.card for each in self._requests})])

    def _intend(self, result: Assessment) -> Intents | None:
        """If one card's request is refused, none is stored."""
        waiting = [each for each in self._requests if each.card not in self.asked]
        intents = vfio_layouts.adopting(result.view, [result.view.cards[r.card] for r in waiting])
        if intents != result.host.intents:
            result = self._judge(replace(result.host, intents=intents))
        for request in waiting:
            card = require_sight(result, request.card, slices=request.slices)
            if not (request.turns_on and turn_on.is_off(card)):
                answer = granted(request.ask(result, card))
                self.asked[card.address] = answer = answer and replace(
                    answer, asked_by=user.login()
                )
                intents = intents and intents.with_(card.address, answer)
        return intents

    def make(self, wanted: Sequence[Request]) -> int:
        self._requests = wanted
        if self.args.dry_run:
            return self._rehearse()
        outcome = Applier(self.site, self._stop, self._judge).run(self._intend)
        for request in (each for each in wanted if each.card not in self.asked):
            cause = outcome.failures[0][1] if outcome.failures else "it still lacks MIG mode or VFs"
            raise Unavailable(f"{request.card}: {cause.rstrip('.')}.")
        return self._finish(outcome)

    def _rehearse(self) -> int:
        first = outlook.as_a_run_begins(self.first)
        result = self._judge(replace(first.host, intents=self._intend(first)))
        lines = self._new_lines(result)
        if self.args.format == "json":
            print(json.dumps({**document.plan(result), **_as_json(lines)}, indent=2))
        else:
            text.plan(terminal.console(), result)
            _print_lines(lines)
        for request in (each for each in self._requests if each.card not in self.asked):
            LOG.warning(
                "nova-mig: %s would first get MIG mode and VFs. Whether the layout fits is "
                "unchecked, since the driver lists no profile until then.",
                request.card,
            )
        self._warn(result, lines)
        return Exit.DONE

    @property
    def _reslices(self) -> list[Reslice]:
        return [asked for asked in self.asked.values() if isinstance(asked, Reslice)]

    def _new_lines(self, result: Assessment) -> list[CardLines]:
        """For the cards without mdevs whose device_spec does not fit their new layout."""
        view, found = result.view, []
        choices = Choices(self.options.class_rules, with_list=self.args.dry_run)
        for asked in self._reslices:
            card = view.cards[asked.card]
            reached = self.args.dry_run or _has(card, asked)
            if card in view.vfio_cards and card.hardware and reached:
                found.append(pci_lines.for_layout(view, card, frozenset(asked.goal), choices))
        return [lines for lines in found if lines and not pci_lines.are_in_the_file(view, lines)]

    def _warn(self, result: Assessment, lines: Sequence[CardLines]) -> None:
        notes = [note for each in lines for note in each.notes]
        for asked in self._reslices:
            if (card := result.view.cards[asked.card]).hardware:
                notes += requests.unmapped(result, card, asked.goal)
        if self._reslices and SLICER in result.host.managers:
            notes.append(f"{SLICER} undoes this at the next boot. Change its file too.")
        for note in notes:
            LOG.warning("nova-mig: %s", note)

    def _finish(self, outcome: Outcome) -> int:
        after = outcome.after
        cards, lines = [after.view.cards[address] for address in self.asked], self._new_lines(after)
        self._warn(after, lines)
        new = all(map(after.is_new, cards)) and bool(after.doubt or after.host.unchecked)
        if self.args.format == "json" or not new:
            apply.print_outcome(self.args, outcome, _as_json(lines))
        if self.args.format == "text":
            for card in cards:
                if card.hardware and card.hardware.mig:
                    now = notation.spell(piece.place for piece in card.hardware.slices)
                    terminal.paragraph(
                        terminal.console(), f"{card.address} now has: {now}", style="bold"
                    )
            _print_lines(lines)
        if self._stop.is_set() and after.steps:
            raise Unavailable("stopped by a signal. Run this again, or nova-mig apply, to finish.")
        if outcome.failures or after.steps or (not new and report_unchecked(after.unchecked)):
            return Exit.FAILED
        if not all(_has(after.view.cards[asked.card], asked) for asked in self._reslices):
            raise Refused("a server took a slice meanwhile, so the layout no longer fits.")
        return Exit.ERRORS_REMAIN if after.errors and not new else Exit.DONE


def _has(card: Card, asked: Reslice) -> bool:
    now = [piece.place for piece in card.hardware.slices] if card.hardware else []
    return solver.counts(now) == solver.counts(asked.goal)


def _as_json(lines: Sequence[CardLines]) -> document.Document:
    if not lines:
        return {}
    return {
        "nova_conf": generated.card_lines(lines) + "\n",
        "flavors": generated.alias_flavors(lines),
    }


def _print_lines(lines: Sequence[CardLines]) -> None:
    if not lines:
        return
    out, cards = terminal.console(), " and ".join(each.card for each in lines)
    out.print()
    terminal.paragraph(
        out,
        f"Put these lines in nova.conf, in place of any that offer VFs of {cards}, and restart "
        "nova-compute. A fence is then lifted by itself.",
        style="bold",
    )
    terminal.verbatim(out, f"\n{generated.card_lines(lines)}\n")
    if new := [each for each in lines if not each.has_alias]:
        terminal.paragraph(out, "Once nova-api has the alias, make a flavor:", style="bold")
        terminal.verbatim(out, "\n".join(generated.alias_flavors(new)))
