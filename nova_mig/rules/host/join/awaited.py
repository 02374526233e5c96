"""The vGPUs that a card owes to servers. Safety rule 11: their room is busy, sliced or not."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from nova_mig.model.gpu import VgpuType
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.missing import MissingVgpu
from nova_mig.rules.host.join.state import JoinedHost


@dataclass(frozen=True)
class Need:
    type: VgpuType
    servers: tuple[str, ...]


def needs(view: JoinedHost, missing: Sequence[MissingVgpu], card: Card) -> list[Need]:
    """One for each vGPU that its servers have, have lost or are promised. Refugees come last."""
    if card.hardware is None:
        return []
    hardware, vfs = card.hardware, view.on(card)

    def known(found: Iterable[tuple[str | None, tuple[str, ...]]]) -> list[Need]:
        return [Need(kind, servers) for name, servers in found if (kind := hardware.type(name))]

    def lost(*, is_refugee: bool) -> list[Need]:
        own = (item for item in missing if item.card is card and bool(item.refuge) == is_refugee)
        return known((item.type, (item.domain.uuid,)) for item in own)

    found = known((vgpu.type, vf.servers) for vf in vfs if vf.busy for vgpu in vf.actives)
    found += lost(is_refugee=False)
    claims = _on_providers if card.has_mdevs else _on_the_card
    # Nova can send a card more servers than it holds. Those that its slices were good for go first.
    had, surplus = _former_slices(view, card), list[Need]()
    for need in known(claims(view, missing, card)):
        profile = need.type.profile_id or 0
        (found if slices(card, [*found, need])[profile] <= had[profile] else surplus).append(need)
    return [*found, *surplus, *lost(is_refugee=True)]


def _former_slices(view: JoinedHost, card: Card) -> Counter[int]:
    """By profile: those on record, or those that it has."""
    seen = (seen.slices for seen in view.host.last_seen.cards if seen.address == card.address)
    now = card.hardware.slices if card.hardware else ()
    return Counter(piece.profile_id for piece in next(seen, ()) or now)


def _on_providers(
    view: JoinedHost, missing: Sequence[MissingVgpu], card: Card
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Without Placement, an allocation that had no domain is taken to be there still."""
    last = view.host.last_seen.mdevs if view.host.tree is None else ()
    seen = {mdev.vf: mdev for mdev in last if mdev.uuid not in view.named}
    for vf in view.on(card):
        if vf.active or vf.is_card or any(lost.vf is vf for lost in missing):
            continue
        if vf.allocated and vf.type and vf.tells_its_type:
            yield vf.type, vf.servers
        elif vf.address in seen and seen[vf.address].consumers:
            yield seen[vf.address].type, seen[vf.address].consumers


def _on_the_card(
    view: JoinedHost, missing: Sequence[MissingVgpu], card: Card
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Only Nova knows which VF a claim has, so it may be any. One with a vGPU is busy already."""
    provider = view.pci_providers.get(card.address)
    if claimants := tuple(sorted(set(provider.consumers if provider else ()) - view.local_servers)):
        empty = (vf for vf in view.on(card) if vf.passthrough and not (vf.active or vf.domains))
        yield from ((vf.type, claimants) for vf in empty if vf.type)


def slices(card: Card, owed: Sequence[Need]) -> Counter[int]:
    """How many of each profile these take."""
    assert card.hardware
    size, needed = card.hardware.size, Counter[int]()
    kinds = Counter((need.type.profile_id, size(need.type), need.type.per_slice) for need in owed)
    for (profile, _, per_slice), number in kinds.items():
        if profile is not None:
            needed[profile] += math.ceil(number / per_slice)
    return needed
