"""Safety rules 10 and 11, for a card once all of a plan's steps on it have been taken."""

from collections import Counter
from collections.abc import Callable, Iterator

from nova_mig.model.gpu import VgpuType
from nova_mig.rules.host import frameworks
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join.cards import Readiness
from nova_mig.rules.host.join.state import VfState
from nova_mig.rules.host.plan.ledger import Ledger

Faults = Iterator[tuple[str, str]]  # What each is about, and what is wrong.


def _leaves_no_false_offer(ledger: Ledger) -> Faults:
    for offer in ledger.false_offers():
        yield (
            offer.provider.vf,
            f"the provider of {offer.provider.vf} would stay on offer with no vGPU behind it",
        )


def _keeps_an_offer_that_cannot_be_fenced(ledger: Ledger) -> Faults:
    """Where Nova counts a card's VFs by itself, a re-slice must leave its lines true."""
    view, card, intents = ledger.state.view, ledger.card, ledger.state.host.intents
    resliced = intents is not None and intents.reslice(card.address) is not None
    if not resliced or card.has_mdevs or vfio.can_be_fenced(view, card):
        return
    lacking = ledger.unserved(ledger.held())
    for vf in vfio.free_vfs(view, card):
        changed = list(vf.actives) != ledger.active[vf.address]
        if vf.active and changed and (vf in lacking or vfio.false_classes(view, card)):
            yield (
                vf.address,
                f"Nova could hand out {vf.address} without the vGPU that its class stands for",
            )


def _open_vfs(ledger: Ledger) -> list[VfState]:
    """Those whose vGPUs are ours to decide, and that Nova can hand out."""
    state = ledger.state
    if ledger.card.state is not Readiness.READY:
        return []
    return [vf for vf in ledger.vfs if state.view.is_open(vf) and vf.is_offered and not vf.drained]


def _leaves_nova_nothing_false_to_count(ledger: Ledger) -> Faults:
    """At its next update Nova counts each vGPU and each definition, whether or not it works."""
    held, view = ledger.held(), ledger.state.view
    whole = [vf for vf in ledger.vfs if vf.is_card and vf.changeable and vf.reported_by_nova]
    for vf in (*_open_vfs(ledger), *whole):
        active = ledger.active[vf.address]
        spare = (vgpu for vgpu in active if vgpu.type == vf.type and view.may_take(vgpu))
        if not all(ledger.is_sound(vgpu, held) for vgpu in spare):
            yield vf.address, f"Nova would offer the vGPU on {vf.address}, which may have no slice"
        for mdev in filter(view.may_take, vf.mdevs):
            inactive = all(vgpu.uuid != mdev.uuid for vgpu in active)
            if inactive and (mdev.uuid, mdev.vf) in ledger.defined:
                yield mdev.uuid, f"Nova would count the inactive definition on {vf.address}"


def _leaves_no_slice_to_be_counted_twice(ledger: Ledger) -> Faults:
    """While a slice is free, Nova offers every empty VF of its types, up to max_instances."""
    empty = Counter(vf.type for vf in _open_vfs(ledger) if not ledger.active[vf.address])
    held, promised = ledger.held(), ledger.promised()
    for name, vfs in empty.items():
        kind = ledger.type(name)
        if not (kind and ledger.room(name, held)):
            continue
        if ledger.is_uncertain(name) or _stays_free(ledger, kind):
            continue
        number = _within_the_cap(ledger, kind.id, vfs)
        # Without mdevs, Nova cannot give an empty VF a vGPU at all.
        room = ledger.room(name, promised) if ledger.card.has_mdevs else 0
        if number > room:
            yield kind.id, f"Nova would offer {number} empty VFs for {name}, with room for {room}"
        promised.extend([kind] * number)


def _stays_free(ledger: Ledger, kind: VgpuType) -> bool:
    """Whether a slice of the type's profile is kept for a server, or for an excluded VF."""
    withheld = (vf for vf in ledger.vfs if vf.address in ledger.state.allotted.withheld)
    others = filter(None, map(ledger.type, (*(vf.type for vf in withheld), *ledger.sheltered)))
    return any(other.profile_id == kind.profile_id for other in others)


def _within_the_cap(ledger: Ledger, name: str, number: int) -> int:
    """Of so many empty VFs, as many as Nova would offer. Other cards count as allotted."""
    caps, allotted = ledger.state.view.mapping.caps, ledger.state.allotted
    if name not in caps:
        return number
    granted = (vf for vf in ledger.vfs if vf.type == name and vf.address in allotted.granted)
    unfilled = sum(not ledger.active[vf.address] for vf in granted)
    return min(number, caps[name] - allotted.counted[name] + unfilled)


def _loses_no_place(ledger: Ledger) -> Faults:
    """A true offer that the plan has fenced must be lifted again."""
    state = ledger.state
    for offer in ledger.offers:
        fenced = offer.is_open and not ledger.is_open(offer)
        vfs = [vf for vf in offer.vfs if vf.is_offered]
        works = any(vgpu.type == vf.type for vf in vfs for vgpu in ledger.active[vf.address])
        if fenced and works and frameworks.of(offer).why_lift(state.view, state.allotted, offer):
            yield (
                offer.provider.vf,
                f"the provider of {offer.provider.vf} would stay fenced, though it has its vGPU",
            )


def _keeps_labelled_places(ledger: Ledger) -> Faults:
    """No idle vGPU may end on a VF without labels, while one with labels goes without."""
    if any(vf.address in ledger.state.allotted.withheld for vf in ledger.vfs):
        return
    vfs = _open_vfs(ledger)
    plain = {vgpu.type for vf in vfs if not vf.labels for vgpu in ledger.active[vf.address]}
    for vf in vfs:
        if vf.labels and vf.type in plain and not ledger.active[vf.address]:
            yield (
                vf.address,
                f"{vf.labels} would lose its place on {vf.address} to a VF without labels",
            )


def _loses_no_definition(ledger: Ledger) -> Faults:
    for vf in ledger.vfs if ledger.state.host.can_define else ():
        for mdev in vf.actives:
            kept = mdev in ledger.active[vf.address] and vf.address not in ledger.made
            if kept and mdev.defined and (mdev.uuid, mdev.vf) not in ledger.defined:
                yield vf.address, f"the mdev on {vf.address} would lose its definition"


def _brings_back_servers_vgpus(ledger: Ledger) -> Faults:
    for lost in ledger.state.allotted.restored:
        vgpus = ledger.active.get(lost.vf.address) if lost.vf else None
        if vgpus is not None and all(vgpu.uuid != lost.uuid for vgpu in vgpus):
            yield lost.uuid, f"server {lost.domain.uuid} would not get its vGPU back"


RULES: dict[Callable[[Ledger], Faults], int] = {
    _leaves_no_false_offer: 10,
    _keeps_an_offer_that_cannot_be_fenced: 10,
    _leaves_nova_nothing_false_to_count: 10,
    _leaves_no_slice_to_be_counted_twice: 10,
    _loses_no_place: 10,
    _keeps_labelled_places: 10,
    _loses_no_definition: 10,
    _brings_back_servers_vgpus: 11,
}
