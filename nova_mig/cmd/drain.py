"""nova-mig drain and undrain."""

import argparse
import functools
import logging
from collections.abc import Sequence

from nova_mig.cmd.change import Change, Request, card_named, require_sight
from nova_mig.errors import BadInput, Exit, Refused, Unavailable
from nova_mig.host.host_systems import THIS_HOST, HostSystems
from nova_mig.model.address import PciAddress
from nova_mig.model.intents import Drain, Intents, Reslice
from nova_mig.model.labels import VERIFIED
from nova_mig.rules.host.assessment import Assessment
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.layouts import requests
from nova_mig.rules.nova import pci
from nova_mig.rules.slices import notation

LOG = logging.getLogger(__name__)


def run(args: argparse.Namespace, systems: HostSystems = THIS_HOST) -> int:
    return (_drain if args.command == "drain" else _undrain)(Change(args, systems))


def _drain(change: Change) -> int:
    first, args = change.first, change.args
    if args.all:
        known = [card for card in first.view.cards.values() if card.gpu]
        cards = [card for card in known if requests.is_drainable(first, card)]
        for card in (card for card in known if card not in cards):
            LOG.warning("nova-mig: %s is left as it is: %s.", card.address, card.reason)
        if not cards:
            raise Refused("no card has vGPUs that nova-mig manages.")
    else:
        cards = [card_named(first, args.gpu)]
    ask = functools.partial(requests.to_drain, reason=args.reason)
    wanted = [Request(c.address, ask, not requests.is_drained_by_fences(first, c)) for c in cards]
    status = change.make(wanted)
    warn_of_limits(first, cards)
    return status


def warn_of_limits(result: Assessment, cards: Sequence[Card]) -> None:
    """Says how a server may still reach these drained cards."""
    if any(card.has_mdevs for card in cards):
        LOG.warning(
            "nova-mig: Nova can undo a fence, so the drain is airtight only for flavors that "
            "require %s. The agent, or nova-mig apply, takes each slice away as its server leaves.",
            VERIFIED,
        )
    offers = (offer for card in cards for offer in result.view.offers_on(card))
    if any(offer.spared for offer in offers):
        LOG.warning(
            "nova-mig: Placement before %d lets no server migrate off a full fence, so only the "
            "free VFs are fenced. The agent, or nova-mig apply, fences each as its server leaves.",
            pci.MOVES_OFF_A_FENCE,
        )


def _intents(result: Assessment) -> Intents:
    if result.host.intents is None:
        causes = (f"{entry.subject}: {entry.reason}" for entry in result.host.unchecked)
        raise Unavailable(f"could not check {' '.join(causes)}")
    return result.host.intents


def _kept(result: Assessment, address: PciAddress) -> Drain:
    """Also one that a re-slice is about to end."""
    intents = _intents(result)
    ending = intents.reslice(address)
    if (drain := intents.drain(address) or (ending.drain if ending else None)) is None:
        raise BadInput(f"{address} is not drained. nova-mig layout show tells.")
    return drain


def _bring_back(result: Assessment, card: Card) -> Reslice:
    return requests.to_undrain(result, card, _kept(result, card.address))


def _to_undrain(result: Assessment, card: Card) -> Request:
    if requests.had_no_slices(card, _kept(result, card.address)):
        return Request(card.address, lambda result, card: None, slices=False)
    require_sight(result, card.address)
    return Request(card.address, _bring_back, turns_on=True)


def _undrain(change: Change) -> int:
    first, args = change.first, change.args
    drained = sorted(drain.card for drain in _intents(first).drains)
    if not args.all:
        address = notation.address(args.gpu)
        drained = [address if address in drained else card_named(first, args.gpu).address]
    present = {gpu.address for gpu in first.host.gpus}
    wanted = [_to_undrain(first, first.view.cards[key]) for key in drained if key in present]
    for address in (key for key in drained if key not in present):
        _forget(change, address)
    if not drained:
        LOG.warning("nova-mig: no card is drained.")
    return change.make(wanted) if wanted else Exit.DONE


def _forget(change: Change, address: PciAddress) -> None:
    """Or the drain would empty the next card that is fitted there."""
    if not change.args.dry_run:
        with change.site.lock():
            if intents := change.site.look().intents:
                change.site.save_intents(
                    intents, intents.with_(address, None).with_vgpus(address, None)
                )
    verb = "would be" if change.args.dry_run else "is"
    LOG.warning("nova-mig: no card is at %s, so its drain %s forgotten.", address, verb)
