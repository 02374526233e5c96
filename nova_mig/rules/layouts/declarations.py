"""The layouts that the agent wants next: declared ones, and those of elastic slicing."""

import fnmatch
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from nova_mig.model.address import PciAddress
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.host import Host
from nova_mig.model.layout import Declared, Layout, Place
from nova_mig.rules.assessment import Assessment
from nova_mig.rules.join import busy_slices, cards
from nova_mig.rules.join.cards import Card, State
from nova_mig.rules.layouts import elastic, notation, solver


def declared_for(host: Host, card: Card, declared: Sequence[Declared]) -> Declared | None:
    """One that names the address, or else the first that matches."""
    if card.gpu is None or card.hardware is None:
        return None
    index, model = host.gpus.index(card.gpu), card.hardware.name.upper()

    def matches(item: Declared) -> bool:
        named = any(fnmatch.fnmatchcase(model, pattern.upper()) for pattern in item.names)
        counted = not item.indexes or index in item.indexes
        filtered = not item.device_ids or (card.gpu and card.gpu.device_id in item.device_ids)
        return bool((named or not item.names) and counted and filtered)

    exact = (item for item in declared if card.address in item.names)
    return next(exact, None) or next(filter(matches, declared), None)


def _open_cards(result: Assessment) -> Iterator[Card]:
    host = result.host
    if host.unchecked or result.doubt or host.intents is None:
        return
    for card in filter(cards.is_sliceable, result.view.cards.values()):
        if not (host.intents.drain(card.address) or host.intents.reslice(card.address)):
            yield card


def declared_layouts(
    result: Assessment, declared: Sequence[Declared]
) -> tuple[dict[PciAddress, Layout], list[Finding]]:
    layouts, findings = {}, []
    for card in _open_cards(result):
        item = declared_for(result.host, card, declared)
        if item is None or item.slices is None:
            continue
        room = busy_slices.of(result.view, result.shares, card)
        try:
            target = notation.counts(room.profiles, item.slices)
        except LookupError as error:
            findings.append(_invalid(card, item, str(error)))
            continue
        if (stage := room.toward(target)) is None:
            findings.append(_invalid(card, item, "those slices do not fit on the card"))
        elif stage != room.now:
            layouts[card.address] = stage
        if stage is not None and solver.counts(room.now) != target:
            findings.append(_pending(card, item, room.servers(notation.in_the_way(room, target))))
    return layouts, findings


def _invalid(card: Card, item: Declared, cause: str) -> Finding:
    return Finding(
        "layout-invalid",
        Severity.ERROR,
        card.address,
        f"{item.source} declares a layout for {card.address}, but {cause}. The card stays as it "
        "is.",
        "Correct the layout. nova-mig layout options lists what fits.",
    )


def _pending(card: Card, item: Declared, servers: tuple[str, ...]) -> Finding:
    waits = f" It waits for {', '.join(servers)} to leave." if servers else ""
    return Finding(
        "layout-pending",
        Severity.INFO,
        card.address,
        f"{card.address} does not have the layout of {item.source} yet.{waits}",
        "In repair mode the agent re-slices the space as it comes free.",
        servers=servers,
    )


def elastic_layouts(
    result: Assessment,
    wishes: elastic.Wishes,
    declared: Sequence[Declared],
    old: Collection[tuple[PciAddress, Place]],
) -> dict[PciAddress, Layout]:
    """Only slices in old may go. Cards that are not ours to change still count what they offer."""
    intents, ready = result.host.intents, list(_open_cards(result))
    if not wishes or intents is None or intents.reslices:
        return {}
    rooms = {
        card.address: _room(result, card, old, declared_for(result.host, card, declared) is None)
        for card in ready
        if card.state is State.READY and _is_elastic(result, card)
    }
    return elastic.decide(rooms, wishes)


def _is_elastic(result: Assessment, card: Card) -> bool:
    """Nova's PCI devices do not follow the slices, and the policy counts one server to a slice."""
    pools = (result.shares.pool(vf, vf.type) for vf in result.view.on(card))
    return not card.vfio and not any(pool and pool.size for pool in pools)


def _room(
    result: Assessment, card: Card, old: Collection[tuple[PciAddress, Place]], ours: bool
) -> elastic.Room:
    view, shares = result.view, result.shares
    room, caps = busy_slices.of(view, shares, card), view.mapping.caps
    named = {profile.id: profile.name for profile in room.profiles}
    free: Counter[str] = Counter()
    limits: Counter[str] = Counter()
    for vf in view.on(card):
        pool = shares.pool(vf, vf.type)
        kind = card.hardware.type(vf.type) if card.hardware else None
        if not (pool and kind and vf.type and vf.usable) or vf.excluded:
            continue
        name, has = named.get(kind.profile_id or 0, pool.name), vf.address in shares.granted
        free[name] += has and not vf.busy
        capped = vf.type in caps and shares.counted[vf.type] >= caps[vf.type]
        limits[name] += ours and (has or vf.busy or not capped)
    fixed = {p for p in room.now if p in room.busy or not ours or (card.address, p) not in old}
    return elastic.Room(room.profiles, room.now, frozenset(fixed), free, limits)


def unknown_profiles(result: Assessment, wishes: elastic.Wishes) -> Iterator[Finding]:
    known = {p.name for g in result.host.gpus if g.hardware for p in g.hardware.profiles}
    for name, _ in wishes if known and not result.unchecked else ():
        if name not in known:
            yield Finding(
                "layout-invalid",
                Severity.ERROR,
                name,
                f"keep_free names {name}, which no card of this host has, so none is kept free.",
                f"Use these: {', '.join(sorted(known))}.",
            )


def unknown_cards(result: Assessment, declared: Sequence[Declared]) -> Iterator[Finding]:
    """A pattern may be meant for other hosts, but an address is meant for this one."""
    for item in declared:
        for address in filter(notation.address, item.names):
            try:
                notation.card(result.view.cards.values(), address)
            except LookupError as error:
                message = f"{item.source} has no effect there: {error}."
                yield Finding("layout-invalid", Severity.ERROR, address, message, "Correct gpus.")
