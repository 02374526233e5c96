"""Shares out the slices: to busy VFs, labelled ones, those with an mdev, and then the rest."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, partial

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Vgpu
from nova_mig.model.labels import Labels
from nova_mig.rules.host.join import missing, pools, trades
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.missing import MissingVgpu
from nova_mig.rules.host.join.pools import Pool, PoolKey
from nova_mig.rules.host.join.state import JoinedHost, VfState


@dataclass
class Allotment:
    pools: dict[PoolKey, Pool]
    missing: list[MissingVgpu]
    left: dict[PoolKey, int]  # Slices that nobody gets.
    counted: Counter[str]  # Towards max_instances.
    restored: list[MissingVgpu] = field(default_factory=list)
    granted: set[PciAddress] = field(default_factory=set)  # VFs that get or keep a slice.
    withheld: set[PciAddress] = field(default_factory=set)  # Granted, but not ours to fill.
    capped: set[PciAddress] = field(default_factory=set)  # Refused only by max_instances.
    totals: dict[PciAddress, int] = field(default_factory=dict)  # Of cards without VFs.
    sheltered: list[MissingVgpu] = field(default_factory=list)  # Their refuge keeps room for them.

    def pool(self, vf: VfState, kind: str | None) -> Pool | None:
        key = pools.key(vf.card, kind)
        return self.pools.get(key) if key else None

    def pools_on(self, card: Card) -> dict[PoolKey, Pool]:
        return self._by_card.get(card.address, {})

    @cached_property
    def _by_card(self) -> dict[PciAddress, dict[PoolKey, Pool]]:
        found: dict[PciAddress, dict[PoolKey, Pool]] = {}
        for key, pool in self.pools.items():
            found.setdefault(pool.card.address, {})[key] = pool
        return found

    def keeps(self, vf: VfState, mdev: Vgpu) -> bool:
        """Whether an mdev that we could take stays."""
        pool = self.pool(vf, mdev.type)
        right = mdev.active and mdev.type == vf.type and vf.address in self.granted
        return right and pool is not None and not pool.renew

    def grant(self, vf: VfState, kind: str | None, cap: int | None, counts: bool) -> bool:
        key = pools.key(vf.card, kind)
        if key is None or kind is None or self.left.get(key, 0) <= 0:
            return False
        if counts and cap is not None and self.counted[kind] >= cap:
            self.capped.add(vf.address)
            return False
        self.left[key] -= 1
        self.counted[kind] += counts
        self.granted.add(vf.address)
        return True


def share_out(view: JoinedHost) -> Allotment:
    lacking = missing.find(view)
    gathered = pools.gather(view, lacking)
    result = Allotment(
        pools=gathered,
        missing=lacking,
        left={key: p.supply - len(p.mdevs) + len(p.idle) for key, p in gathered.items()},
        counted=Counter(
            mdev.type for vf in view.vfs.values() for mdev in _counted_for_good(view, vf)
        ),
    )
    for lost in result.missing:
        if lost.vf and not lost.obstacle:
            known = _counted_for_good(view, lost.vf)
            known = [mdev for mdev in known if mdev.uuid == lost.uuid or not lost.vf.is_card]
            counts = lost.type == lost.vf.type and not known
            if result.grant(lost.vf, lost.type, None, counts):
                result.restored.append(lost)
    _serve_allocated(view, result)
    for lost in result.missing:
        key = pools.key(lost.refuge, lost.type) if lost.refuge else None
        if key and result.left.get(key, 0) > 0:
            result.left[key] -= 1
            result.sheltered.append(lost)
    whole = (vf for vf in view.vfs.values() if vf.is_card and vf.reported_by_nova and vf.changeable)
    for vf in sorted(whole, key=lambda vf: (not vf.busy, not vf.labels, _precedence(view, vf))):
        _serve_card(view, result, vf)
    waiting = sorted(filter(view.is_open, view.vfs.values()), key=partial(_precedence, view))
    labelled = [vf for vf in waiting if vf.labels]
    remnants = _remnants(labelled)
    _serve_labelled(view, result, [vf for vf in labelled if vf.address not in remnants])
    _serve_labelled(view, result, [vf for vf in labelled if vf.address in remnants])
    for giver, taker in list(trades.find(labelled, result.granted, result.pools)):
        result.granted ^= {giver, taker}
        if taker in result.capped:
            result.capped ^= {giver, taker}
    for vf in (vf for vf in waiting if not vf.labels):
        result.grant(vf, vf.type, view.mapping.caps.get(vf.type or ""), True)
    for vf in view.vfs.values():  # What is left over makes an excluded VF's offer true.
        offered = (
            vf.excluded
            and vf.reported_by_nova
            and vf.provider
            and vf.provider.free
            and not vf.active
        )
        if offered and result.grant(vf, vf.type, view.mapping.caps.get(vf.type or ""), True):
            result.withheld.add(vf.address)
    # Any free slice of the card may be the one that a server's mdev of unknown type needs.
    unsure = {lost.vf.card.address for lost in result.missing if lost.vf and not lost.type}
    result.withheld.update(
        vf.address for vf in view.vfs.values() if vf.card.address in unsure and not vf.busy
    )
    return result


def _counted_for_good(view: JoinedHost, vf: VfState) -> list[Vgpu]:
    """The mdevs that Nova counts for this VF, and that no plan removes."""
    present = vf.available is not None
    return [m for m in vf.mdevs if present and m.type == vf.type and not view.may_take(m)]


def _serve_allocated(view: JoinedHost, result: Allotment) -> None:
    """A server is being built, or has lost its mdev. If its total fell to 0, builds would fail."""
    here = {domain.uuid for domain in view.domains}
    homeless = any(lost.vf is None for lost in result.missing)
    without_slices = {lost.domain.uuid for lost in result.missing if lost not in result.restored}
    for vf in view.vfs.values():
        if not (vf.provider and vf.allocated and vf.type) or vf.active or vf.is_card:
            continue
        if vf.address in result.granted:
            continue
        counts = not _counted_for_good(view, vf)
        if not vf.reported_by_nova or pools.key(vf.card, vf.type) not in result.pools:
            result.counted[vf.type] += counts
        elif result.grant(vf, vf.type, view.mapping.caps.get(vf.type), counts):
            consumers = set(vf.provider.consumers)
            # A pin would stand where a server's own mdev has to come back.
            awaited = bool(
                vf.domains or consumers & without_slices or (homeless and consumers - here)
            )
            if awaited or vf.excluded or not vf.right_class:
                result.withheld.add(vf.address)


def _can_boot(vf: VfState) -> bool:
    return bool(vf.active or (vf.provider and vf.provider.free))


def _remnants(vfs: list[VfState]) -> set[PciAddress]:
    """Those that cannot boot now, and have only some of the labels of a rival that can.

    A provider that Nova has deleted keeps just its labels from provider.yaml. That looks like a
    set of its own, but a slice for it would gain no flavor anything.
    """
    rivals: dict[PoolKey | None, set[Labels]] = {}
    for vf in filter(_can_boot, vfs):
        rivals.setdefault(pools.key(vf.card, vf.type), set()).add(vf.labels)
    return {
        vf.address
        for vf in vfs
        for other in (() if _can_boot(vf) else rivals.get(pools.key(vf.card, vf.type), ()))
        if vf.labels != other and vf.labels <= other
    }


def _serve_labelled(view: JoinedHost, result: Allotment, vfs: list[VfState]) -> None:
    """Each class with each set of labels takes one slice in turn, so that each keeps a share."""
    queues: dict[tuple[str, Labels], list[VfState]] = {}
    for vf in vfs:
        queues.setdefault((vf.resource_class, vf.labels), []).append(vf)
    busy = Counter((vf.resource_class, vf.labels) for vf in view.vfs.values() if vfs and vf.busy)
    choices = {
        key: len({pools.key(v.card, v.type) for v in queue}) for key, queue in queues.items()
    }
    given: Counter[tuple[str, Labels]] = Counter()

    def turn(key: tuple[str, Labels]) -> tuple[object, ...]:
        vf = queues[key][0]
        # A place that can boot now is kept. Its set's servers count only against a new one, or
        # slices would move with every build.
        has = given[key] + (0 if _can_boot(vf) else busy[key])
        return has, 0 if has else choices[key], _precedence(view, vf), -len(vf.labels)

    while queues:
        key = min(queues, key=turn)
        vf = queues[key].pop(0)
        given[key] += result.grant(vf, vf.type, view.mapping.caps.get(vf.type or ""), True)
        if not queues[key]:
            del queues[key]


def _serve_card(view: JoinedHost, result: Allotment, vf: VfState) -> None:
    """Its own count is true, so it needs no pins. Under a cap, Nova offers all of it or none."""
    key = pools.key(vf.card, vf.type)
    if key is None or key not in result.pools or vf.type is None:
        return
    left = max(0, result.left[key])
    if result.counted[vf.type] + left > view.mapping.caps.get(vf.type, math.inf):
        result.capped.add(vf.address)
        return
    restored = [lost.type for lost in result.restored if lost.vf is vf]
    kept = [mdev.type for mdev in vf.actives if not view.may_take(mdev)]
    if total := [*restored, *kept].count(vf.type) + left:
        result.left[key], result.totals[vf.address] = 0, total
        result.counted[vf.type] += left
        result.granted.add(vf.address)


def _precedence(view: JoinedHost, vf: VfState) -> tuple[bool, ...]:
    holds = vf.active is not None and vf.active.type == vf.type
    offered = vf.provider is not None and not vf.provider.fenced
    return (
        not vf.is_offered,
        # The steps that were taken before a kill have changed what the rest would say.
        vf.address not in view.approved_vfs,
        not holds,
        vf.provider is None,
        not vf.right_class,
        not offered,
    )
