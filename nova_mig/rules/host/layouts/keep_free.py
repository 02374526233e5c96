"""A host's cards as elastic slicing sees them, and whether its keep_free can work."""

from collections import Counter
from collections.abc import Collection, Iterator

from nova_mig.model.address import PciAddress
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.layout import SlicePosition
from nova_mig.rules.host.join import busy_slices, cards
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.layouts import wishes
from nova_mig.rules.slices import elastic, solver


def _limits(result: HostState, card: Card) -> Counter[str]:
    assert card.hardware
    named = {profile.id: profile.name for profile in card.hardware.profiles}
    limits: Counter[str] = Counter()
    for name, number in wishes.offerable(result, card).items():
        if (kind := card.hardware.type(name)) and kind.profile_id in named:
            limits[named[kind.profile_id]] += number
    return limits


def as_elastic(
    result: HostState,
    card: Card,
    young: Collection[tuple[PciAddress, SlicePosition]],
    projects_vfs: Collection[PciAddress],
    ours: bool,
) -> elastic.ElasticCard:
    view, allotted = result.view, result.allotted
    layout = busy_slices.of(view, allotted, card)
    ours = ours and not layout.waiting
    idle = (vf for vf in view.on(card) if vf.address in allotted.granted and not vf.busy)
    pools = (
        allotted.pool(vf, vf.type) for vf in idle if not (vf.excluded or vf.address in projects_vfs)
    )
    free = Counter(pool.name for pool in pools if pool)
    fixed = {p for p in layout.now if p in layout.busy or not ours or (card.address, p) in young}
    limits = _limits(result, card) if ours else Counter()
    return elastic.ElasticCard(layout.profiles, layout.now, frozenset(fixed), free, limits)


def unmet(result: HostState, keep_free: elastic.KeepFree) -> Iterator[Finding]:
    """What the cards could not keep free even with no server on them."""
    usable = [
        c for c in result.view.cards.values() if keep_free and wishes.follows_its_slices(result, c)
    ]
    if not usable or result.is_blind or result.doubt:
        return
    empty = {
        card.address: elastic.ElasticCard(
            card.hardware.profiles, solver.NOTHING, solver.NOTHING, Counter(), _limits(result, card)
        )
        for card in usable
        if card.hardware
    }
    made = Counter(
        p.profile for layout in elastic.decide(empty, keep_free).values() for p in layout
    )
    if lacking := Counter(dict(keep_free)) - made:
        yield Finding(
            "keep-free-unmet",
            Severity.WARNING,
            "keep_free",
            "Even with no server, this host's cards and nova.conf leave no room for "
            f"{', '.join(f'{name}:{number}' for name, number in lacking.items())} of keep_free. "
            "Earlier items take the idle space, so those profiles are seldom on offer.",
            "Shorten the list. Or replace it with accept_layouts, and run nova-mig balance.",
        )


def unknown_profiles(result: HostState, keep_free: elastic.KeepFree) -> Iterator[Finding]:
    known = {p.name for g in result.host.gpus if g.hardware for p in g.hardware.profiles}
    all_seen = not result.host.unchecked and all(
        g.hardware for g in result.host.gpus if g.driver == cards.DRIVER
    )
    for name, _ in keep_free if known and all_seen else ():
        if name not in known:
            yield Finding(
                "layout-invalid",
                Severity.ERROR,
                name,
                f"keep_free names {name}, which no card of this host has, so none is kept free.",
                f"Use these: {', '.join(sorted(known))}.",
            )
