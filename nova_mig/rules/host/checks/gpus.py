"""Findings about a card's slices."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.gpu import Slice
from nova_mig.model.step import Action, SliceOn
from nova_mig.rules.host.join import busy_slices
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.join.pools import Pool
from nova_mig.rules.slices import notation
from nova_mig.rules.words import count


def check(case: PlannedHost) -> Iterator[Finding]:
    for key, pool in case.allotted.pools.items():
        # Another tool's mdevs show that an unmapped card is meant to be so.
        theirs = any(vf.mdevs for vf in case.view.on(pool.card)) or not case.view.mapping.types
        theirs = theirs or not pool.card.has_mdevs
        if pool.card.state is Readiness.UNMAPPED and theirs:
            continue
        yield from _unreachable(case, pool, 0 if pool.size else case.allotted.left[key])
        if pool.card.state is Readiness.READY and not pool.size:
            yield from (_undersized(case, pool, piece) for piece in pool.slices if piece.undersized)
        if pool.size:
            yield from _crowded_out(case, pool)
            continue
        bare = [piece for piece in pool.slices if not piece.can_start and not piece.mdev]
        if pool.card.state is Readiness.READY:
            yield from (incomplete(pool.card, piece) for piece in bare)


def incomplete(card: Card, piece: Slice) -> Finding:
    return Finding(
        "slice-incomplete",
        Severity.WARNING,
        card.address,
        f"The {piece.profile} slice at {piece.start} on {card.address} has no compute instance "
        "that fills it, so a server on it may not start.",
        f"Run nvidia-smi mig -i {card.address} -gi {piece.id} -cci.",
    )


def _undersized(case: PlannedHost, pool: Pool, piece: Slice) -> Finding:
    target = SliceOn(pool.card.address, piece.place)
    automatic = any(step.target == target for step in case.steps)
    servers = busy_slices.of(case.view, case.allotted, pool.card).holders.get(piece.place, ())
    who = ", ".join(servers) or "its guest"
    return Finding(
        "slice-incomplete",
        Severity.WARNING,
        pool.card.address,
        f"The {pool.name} slice at {piece.start} on {pool.card.address} has a compute instance "
        f"with only {piece.sms} of its {piece.most_sms} multiprocessors, which slows its server.",
        "nova-mig apply gives it all of them."
        if automatic
        else f"Move or shelve {who}. nova-mig apply then gives it all of them.",
        automatic=automatic,
        servers=servers,
    )


def _crowded_out(case: PlannedHost, pool: Pool) -> Iterator[Finding]:
    vfs = [vf for vf in case.view.on(pool.card) if case.allotted.pool(vf, vf.type) is pool]
    vfs = [vf for vf in vfs if vf.available is not None]
    taken = pool.slices or not (pool.card.hardware and pool.card.hardware.mig)
    if vfs and taken and not pool.seats and not any(vf.busy and vf.active for vf in vfs):
        where = (f"each {pool.name} slice of " if pool.slices else "") + pool.card.address
        yield Finding(
            "sizes-mixed",
            Severity.WARNING,
            pool.card.address,
            f"vGPUs of another size have {where}, and sizes cannot be mixed. So no server can have "
            f"the {vfs[0].type} of {count(len(vfs), 'VF')}.",
            "Map one size to the card, or add a slice for this one."
            if pool.card.has_mdevs
            else "List one type for the card under vfs.",
        )


def _to_reach(case: PlannedHost, pool: Pool, left: int) -> str:
    card = pool.card
    assert card.hardware
    kinds = [k.id for k in card.hardware.types if k.profile_id == pool.slices[0].profile_id]
    if not kinds:
        return "Slice the card again: the driver has no vGPU type for this profile."
    if card.has_mdevs:
        return f"Map {count(left, 'more VF')} of this card to {kinds[0]}, and restart nova-compute."
    if case.view.card_type(card) in kinds:
        now = notation.spell(piece.place for piece in card.hardware.slices)
        return (
            f"Run nova-mig layout set {card.address} {now}, and restart nova-compute with the "
            "lines that it prints."
        )
    return (
        "Without mdevs, Nova offers one type on a card. Give it slices of one profile: nova-mig "
        f"layout options {card.address} lists those layouts."
    )


def _unreachable(case: PlannedHost, pool: Pool, left: int) -> Iterator[Finding]:
    card = pool.card
    assert card.hardware
    capped = (case.view.vfs[address] for address in case.allotted.capped)
    if left > 0 and not any(case.allotted.pool(vf, vf.type) is pool for vf in capped):
        yield Finding(
            "slice-unreachable",
            Severity.WARNING,
            card.address,
            f"No mapped VF is left for {count(left, pool.name + ' slice')} on {card.address}, so "
            "no server can have that capacity.",
            _to_reach(case, pool, left),
        )
    if held := pool.seats - pool.supply:
        automatic = any(case.plans(Action.REMOVE, vf.address) for vf in case.view.on(card))
        yield Finding(
            "slice-unreachable",
            Severity.WARNING,
            card.address,
            f"The driver makes no mdev on {count(held, pool.unit)} of {card.address}, "
            "so no server can have that capacity.",
            "nova-mig apply removes the idle mdevs that may hold it, and pins what fits."
            if automatic
            else "Look in nvidia-smi for what holds it, or create the slice again.",
            automatic=automatic,
        )
