"""The layouts that are wanted next: declared ones, and those of elastic slicing."""

import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import Answer
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.goals import LayoutGoals
from nova_mig.model.host import Host
from nova_mig.model.intents import Intents, Reslice
from nova_mig.model.layout import Declared, Layout, SlicePosition
from nova_mig.rules.host.frameworks import vfio_layouts
from nova_mig.rules.host.join import busy_slices, cards, preconditions
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.layouts import drain_wishes, held, keep_free, requests, turn_on, wishes
from nova_mig.rules.slices import elastic, notation, solver


def declared_for(host: Host, card: Card, declared: Sequence[Declared]) -> Declared | None:
    """One that names the address, or else the first that matches."""
    if card.gpu is None or card.hardware is None:
        return None
    index, model = host.gpus.index(card.gpu), card.hardware.name.upper()
    ids = {(card.gpu.device_id, None), (card.gpu.device_id, card.gpu.subsystem)}

    def matches(item: Declared) -> bool:
        named = any(fnmatch.fnmatchcase(model, pattern.upper()) for pattern in item.names)
        counted = not item.indexes or index in item.indexes
        filtered = not item.devices or ids.intersection(item.devices)
        return bool((named or not item.names) and counted and filtered)

    exact = (item for item in declared if card.address in item.names)
    return next(exact, None) or next(filter(matches, declared), None)


def _is_known(result: HostState, card: Card, goals: LayoutGoals) -> bool:
    """Whether enough has been seen to change the card. A new one needs nothing of Nova's side."""
    if result.host.intents is None:
        return False
    new = goals.from_scratch and result.is_new(card)
    return new or not (result.host.unchecked or result.doubt)


def _is_sick(card: Card) -> bool:
    return any(each is preconditions.SICK for each, _ in card.unmet)


def _open_cards(result: HostState, goals: LayoutGoals) -> Iterator[Card]:
    intents = result.host.intents
    for card in filter(cards.is_sliceable, result.view.cards.values()):
        is_free = intents and not (intents.has(card.address) or _is_sick(card))
        if is_free and _is_known(result, card, goals):
            yield card


def _declared(result: HostState, card: Card, goals: LayoutGoals) -> Declared | None:
    """The layout that we are to bring about. A card that has refused one gets no second attempt."""
    item = declared_for(result.host, card, goals.declared) if goals.declared else None
    return item if item and item.slices is not None and card.address not in goals.refused else None


def _waiting_cards(result: HostState, goals: LayoutGoals) -> Iterator[tuple[Card, Declared]]:
    """Those with a declared layout that lack MIG mode or VFs."""
    intents = result.host.intents
    for card in result.view.cards.values():
        item, ours = _declared(result, card, goals), card.state is not Readiness.FOREIGN
        drained = intents is not None and intents.drain(card.address) is not None
        if item and ours and turn_on.is_off(card) and requests.has_mig(card) and not drained:
            yield card, item


def cards_to_turn_on(result: HostState, goals: LayoutGoals) -> list[Card]:
    return [
        card
        for card, item in (_waiting_cards(result, goals) if goals.from_scratch else ())
        if _is_known(result, card, goals)
        and not (_is_sick(card) or requests.obstacle(result, card))
        if not requests.unknown_profile(card, item.slices or ())
    ]


def declared_layouts(
    result: HostState, goals: LayoutGoals
) -> tuple[dict[PciAddress, Layout], list[Finding]]:
    layouts, findings = {}, [_waiting(result, *pair) for pair in _waiting_cards(result, goals)]
    for card in _open_cards(result, goals):
        item = _declared(result, card, goals)
        if item is None or item.slices is None or turn_on.is_off(card):
            continue
        layout = busy_slices.of(result.view, result.allotted, card)
        try:
            target = notation.counts(layout.profiles, item.slices)
        except LookupError as error:
            findings.append(_invalid(card, item, str(error)))
            continue
        if solver.counts(layout.now) == target:
            continue
        if (stage := layout.toward(target)) is None:
            findings.append(_invalid(card, item, "those slices do not fit on the card"))
            continue
        if _needs_a_restart(result, card, stage, target):
            findings.append(_needs_other_lines(card, item))
            continue
        if not layout.admits(stage):
            findings.append(_pending(card, item, layout.waiting))
            continue
        if stage != layout.now:
            layouts[card.address] = stage
        findings.append(_pending(card, item, layout.servers(layout.in_the_way(target))))
    return layouts, findings


def _needs_a_restart(result: HostState, card: Card, stage: Layout, target: solver.Counts) -> bool:
    """Whether the layout, or the next stage toward it, would make a card's device_spec false."""
    if card.has_mdevs or card.hardware is None:
        return False
    whole = solver.solve(card.hardware.profiles, stage, solver.NOTHING, target) or stage
    return any(vfio_layouts.breaks_the_offer(result.view, card, it, None) for it in (stage, whole))


def _needs_other_lines(card: Card, item: Declared) -> Finding:
    words = " ".join(f"{name}:{number}" for name, number in item.slices or ()) or "none"
    return Finding(
        "layout-refused",
        Severity.WARNING,
        card.address,
        f"{card.address} has no mdevs, and with the layout of {item.source} Nova could hand out a "
        "VF without its vGPU. The card stays as it is.",
        f"Run nova-mig layout set {card.address} {words} --drain, and restart nova-compute with "
        "the lines that it prints. Or leave the card out of that layout.",
    )


def without_elastic_slicing(result: HostState, goals: LayoutGoals) -> Iterator[Finding]:
    for card in result.view.vfio_cards if goals.keep_free else ():
        if cards.is_sliceable(card) and not declared_for(result.host, card, goals.declared):
            yield Finding(
                "layout-refused",
                Severity.WARNING,
                card.address,
                f"{card.address} has no mdevs, so Nova offers other slices of it only after a "
                "restart. keep_free leaves the card as it is.",
                "Re-slice it with nova-mig layout set. Then declare that layout, or remove "
                "keep_free.",
            )


def closed_to_wishes(result: HostState, card: Card, goals: LayoutGoals) -> Answer | None:
    if not goals.accepts_wishes:
        return Answer.NOT_ACCEPTED
    if declared_for(result.host, card, goals.declared):
        return Answer.DECLARED
    if card.closed:
        return Answer.CLOSED
    return Answer.REFUSED if card.address in goals.refused else None


def wish_verdicts(result: HostState, goals: LayoutGoals) -> list[wishes.Verdict]:
    if not (result.host.tree and result.host.tree.posts):
        return []
    answers = {
        key: closed_to_wishes(result, card, goals) for key, card in result.view.cards.items()
    }
    return list(wishes.verdicts(result, {key: why for key, why in answers.items() if why}))


def intend(result: HostState, goals: LayoutGoals) -> Intents | None:
    """The intents, with a re-slice or a drain for each card that is to change next."""
    intents = result.host.intents
    verdicts = wish_verdicts(result, goals)
    wished = {v.provider.card: v.stage for v in verdicts if v.stage is not None}
    askers = {
        v.provider.card: f"wish {v.wish.id}" for v in verdicts if v.wish and v.stage is not None
    }
    for card in _open_cards(result, goals):
        is_open = wishes.follows_its_slices(result, card) and not closed_to_wishes(
            result, card, goals
        )
        if is_open and card.address not in wished and (back := held.restored(result, card)):
            askers[card.address], wished[card.address] = f"hold {back[0].name}", back[1]
    layouts = {**declared_layouts(result, goals)[0], **wished} or elastic_layouts(result, goals)
    for address, layout in layouts.items():
        assert intents
        card = result.view.cards[address]
        now = busy_slices.of(result.view, result.allotted, card).now
        declared = declared_for(result.host, card, goals.declared)
        asker = askers.get(address) or (declared.source if declared else "keep_free")
        asked = Reslice(address, solver.ordered(layout), solver.ordered(now), asked_by=asker)
        intents = intents.with_(address, requests.with_vgpus(result, card, asked))
    for verdict in drain_wishes.verdicts(result, goals):
        if intents and verdict.is_due:
            intents = intents.with_(verdict.card, verdict.intent)
    return intents


def _elastic_cards(result: HostState, goals: LayoutGoals) -> dict[PciAddress, elastic.ElasticCard]:
    """Cards that are not ours to change still count what they offer."""
    wished = {v.provider.card for v in wish_verdicts(result, goals) if not v.answer.is_refusal}

    def is_ours(card: Card) -> bool:
        declared = declared_for(result.host, card, goals.declared)
        return declared is None and card.address not in {*goals.refused, *wished}

    def lasting(card: Card) -> frozenset[tuple[PciAddress, SlicePosition]]:
        kept = held.slices(result, card) if goals.accepts_wishes else ()
        return goals.young | {(card.address, place) for place in kept}

    projects_vfs = dict(held.projects_vfs(result) if goals.accepts_wishes else ())
    return {
        card.address: keep_free.as_elastic(result, card, lasting(card), projects_vfs, is_ours(card))
        for card in _open_cards(result, goals)
        if wishes.follows_its_slices(result, card)
    }


def elastic_layouts(result: HostState, goals: LayoutGoals) -> dict[PciAddress, Layout]:
    intents = result.host.intents
    if not goals.keep_free or intents is None or intents.reslices:
        return {}
    return elastic.decide(_elastic_cards(result, goals), goals.keep_free)


def _waiting(result: HostState, card: Card, item: Declared) -> Finding:
    if cause := requests.unknown_profile(card, item.slices or ()):
        return _invalid(card, item, cause)
    refusal = requests.obstacle(result, card)
    pending = _pending(card, item, ())
    return replace(
        pending,
        message=f"{pending.message} It lacks MIG mode or VFs, which the agent never turns on.",
        fix=refusal.reason if refusal else "nova-mig apply --layouts turns them on, and slices it.",
    )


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
        "The agent in repair mode, or nova-mig apply --layouts, re-slices the space that is free.",
        servers=servers,
    )


def unknown_cards(result: HostState, declared: Sequence[Declared]) -> Iterator[Finding]:
    """A pattern may be meant for other hosts, but an address is meant for this one."""
    for item in declared:
        for address in filter(notation.address, item.names):
            try:
                cards.named(result.view.cards.values(), address)
            except LookupError as error:
                message = f"{item.source} has no effect there: {error}."
                yield Finding("layout-invalid", Severity.ERROR, address, message, "Correct gpus.")
