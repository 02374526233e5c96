"""What the agent reports of each card."""

import re
from collections.abc import Iterator

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import CardReport, Holder, Mark, Offered
from nova_mig.model.gpu import TYPE_PREFIX
from nova_mig.rules.host.assessment import Assessment
from nova_mig.rules.host.join import busy_slices
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.preconditions import Surroundings
from nova_mig.rules.host.layouts import declarations, requests, wishes
from nova_mig.rules.slices import solver

_NOT_REACHED = ("layout-pending", "layout-invalid", "layout-refused")


def cards(result: Assessment) -> dict[PciAddress, CardReport]:
    ours = (card for card in result.view.cards.values() if card.state is not Readiness.FOREIGN)
    return {
        card.address: _report(result, card)
        for card in ours
        if card.gpu or card.state is Readiness.NOT_READY
    }


def _report(result: Assessment, card: Card) -> CardReport:
    hardware, capacity = card.hardware, result.card_capacity[card.address]
    is_known = not (result.is_blind or result.doubt)
    return CardReport(
        model=hardware.name if hardware else "",
        driver=tuple(map(int, re.findall(r"\d{1,9}", hardware.driver_version or "")))
        if hardware
        else (),
        profiles=hardware.profiles if hardware else (),
        slices=frozenset(p.place for p in hardware.slices) if hardware else solver.NOTHING,
        holders=frozenset(_holders(result, card) if hardware else ()),
        offers=frozenset(_offers(result, card)),
        real=frozenset(
            (c.resource_class, c.real) for c in capacity if c.real is not None and is_known
        ),
        marks=frozenset(mark for mark, holds in _marks(result, card).items() if holds),
        unmet=frozenset(each.code for each, _ in card.unmet),
    )


def _holders(result: Assessment, card: Card) -> Iterator[Holder]:
    vfs = [vf for vf in result.view.on(card) if vf.active and vf.allocated and not vf.excluded]
    for place, servers in busy_slices.of(result.view, result.allotted, card).holders.items():
        own = [vf for vf in vfs if set(vf.servers) & set(servers)]
        for vf in own:
            slot, function = vf.address.rpartition(":")[2].split(".")
            kind = vf.active.type if vf.active else ""
            if kind.removeprefix(TYPE_PREFIX).isdecimal():
                yield Holder(place.start, int(slot, 16) << 3 | int(function), kind)
        if not servers or set(servers) - {server for vf in own for server in vf.servers}:
            yield Holder(place.start, None)


def _offers(result: Assessment, card: Card) -> Iterator[Offered]:
    classes = {vf.type: vf.resource_class for vf in result.view.on(card) if vf.is_offered}
    for name, number in wishes.offerable(result, card).items():
        if card.hardware and (kind := card.hardware.type(name)):
            yield Offered(name, classes[name], number, kind.profile_id)


def _marks(result: Assessment, card: Card) -> dict[Mark, object]:
    host, goals, address = result.host, result.goals.layouts, card.address
    declared = declarations.declared_for(host, card, goals.declared)
    own = {found.code for found in result.findings if found.subject in (address, "keep_free")}
    drained = host.intents and host.intents.drain(address)
    unseen = (
        host.unchecked
        or result.doubt
        or card.state in (Readiness.UNREADABLE, Readiness.UNSUPPORTED)
    )
    closed = declarations.closed_to_wishes(result, card, goals) or drained or unseen
    return {
        Mark.ACCEPTS: not closed and wishes.follows_its_slices(result, card),
        Mark.DECLARED: declared,
        Mark.LAYOUT_PENDING: declared and own.intersection(_NOT_REACHED),
        Mark.DRAINED: drained,
        Mark.RESLICING: host.intents and host.intents.reslice(address),
        Mark.VFIO: not card.has_mdevs,
        Mark.SHARED: wishes.is_shared(result, card),
        Mark.KEEP_FREE: goals.keep_free,
        Mark.KEEP_FREE_UNMET: "keep-free-unmet" in own,
        Mark.MIGRATES_LIVE: _migrates_live(result, card),
        Mark.ERRORS: result.errors,
        Mark.UNCHECKED: unseen,
        Mark.KEEPS_HOLDS: goals.accepts_wishes,
        Mark.ACCEPTS_DRAINS: goals.accepts_drains and requests.is_drainable(result, card),
    }


def _migrates_live(result: Assessment, card: Card) -> bool:
    host = result.host
    if host.nova.permits_post_copy:
        return False
    if not card.has_mdevs:
        return any(vf.passthrough and vf.passthrough.live_migratable for vf in result.view.on(card))
    return not Surroundings.of(host).lacking_for_live(has_mdevs=True)
