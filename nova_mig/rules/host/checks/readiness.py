"""Findings about cards on which no server can start, each with its cause."""

from collections import defaultdict
from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.health import LIBRARY_NOT_FOUND, VERSION_MISMATCH
from nova_mig.model.step import Action
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join.cards import Card, Readiness, mapping_file
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.join.preconditions import Breach, Precondition

OF_THE_LIBRARY: dict[int | None, str] = {
    LIBRARY_NOT_FOUND: "Install NVIDIA's vGPU host driver. In a container, mount its library.",
    VERSION_MISMATCH: "NVIDIA's library is of another version than the loaded kernel module, as "
    "after an upgrade of its package. Reboot, or install the former package again.",
}


def check(case: PlannedHost) -> Iterator[Finding]:
    unmet = defaultdict(list)
    for card in case.view.cards.values():
        if card.state is Readiness.UNREADABLE:
            yield _unreadable(case, card)
        elif card.state is Readiness.NOT_READY and not _is_out_of_service(case, card):
            yield _not_ready(case, card)
        for pair in card.unmet:
            unmet[pair].append(card)
    for (precondition, breach), cards in unmet.items():
        yield _unmet(case, precondition, breach, cards)


def _is_out_of_service(case: PlannedHost, card: Card) -> bool:
    """A drained card needs no VFs until it is undrained."""
    drained = case.host.intents and case.host.intents.drain(card.address)
    return bool(drained) and not (case.view.servers_on(card) or case.is_blind)


def _serves(servers: tuple[str, ...]) -> str:
    return f" It serves {', '.join(servers)}." if servers else ""


def _fences(case: PlannedHost, card: Card) -> bool:
    return any(case.plans(Action.FENCE, o.provider.vf) for o in case.view.offers_on(card))


def _unreadable(case: PlannedHost, card: Card) -> Finding:
    servers = case.view.servers_on(card)
    cure = OF_THE_LIBRARY.get(card.gpu.nvml_error if card.gpu else None)
    return Finding(
        "gpu-unreadable",
        Severity.ERROR,
        card.address,
        f"{card.address} cannot be read: {card.reason}. Its capacity is unknown, and nova-mig "
        f"changes nothing on it.{'' if cure else _one_outage(case)}{_serves(servers)}",
        cure or "Check nvidia-smi, and the kernel log for Xid errors.",
        servers=servers,
    )


def _one_outage(case: PlannedHost) -> str:
    asked = [gpu for gpu in case.host.gpus if gpu.hardware or gpu.fault]
    if len(asked) < 2 or any(gpu.hardware for gpu in asked):
        return ""
    return " No card answers, which is one outage: one sick card can hold up the whole driver."


def _not_ready(case: PlannedHost, card: Card) -> Finding:
    servers, fences = case.view.servers_on(card), _fences(case, card)
    vfs = case.view.on(card)
    is_mapped = card.has_mdevs or any(vf.type for vf in vfs)
    source = f"{mapping_file(card.has_mdevs)} maps" if is_mapped else "device_spec offers"
    return Finding(
        "gpu-not-ready",
        Severity.ERROR,
        card.address,
        f"{source} VFs of {card.address}, but it {card.reason}, so no server can start on it."
        f"{_serves(servers)}",
        ("nova-mig apply fences its free providers. " if fences else "") + card.fix,
        automatic=fences,
        vfs=tuple(vf.address for vf in vfs if vf.provider or vf.busy),
        servers=servers,
    )


def _unmet(
    case: PlannedHost, precondition: Precondition, breach: Breach, cards: list[Card]
) -> Finding:
    is_of_a_card = breach.subject == cards[0].address
    servers = case.view.servers_on(cards[0]) if is_of_a_card else ()
    closed = [card for card in cards if card.closed and precondition.severity is Severity.ERROR]
    meanwhile = ""
    if any(not (card.has_mdevs or vfio.can_be_fenced(case.view, card)) for card in closed):
        meanwhile = "It cannot be fenced, so disable the host meanwhile. "
    elif any(_fences(case, card) for card in closed):
        meanwhile = "nova-mig apply fences what is free meanwhile. "
    return Finding(
        precondition.code,
        precondition.severity,
        breach.subject,
        breach.message + _serves(servers),
        meanwhile + breach.fix,
        servers=servers,
    )
