"""Which of a card's vGPU types to use."""

from collections import Counter
from collections.abc import Sequence

from nova_mig.model.gpu import TYPE_PREFIX, VgpuType
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.state import JoinedHost, VfState


def named(view: JoinedHost, text: str) -> str:
    """By its ID, its number or its name."""
    kinds = [kind for gpu in view.host.gpus if gpu.hardware for kind in gpu.hardware.types]
    for kind in kinds:
        spellings = (kind.id, kind.id.removeprefix(TYPE_PREFIX), kind.name, kind.short_name)
        if text.strip().lower() in map(str.lower, spellings):
            return kind.id
    known = ", ".join(dict.fromkeys(kind.short_name for kind in kinds))
    raise LookupError(f"no card has the type {text[:60]}; they have {known or 'none'}")


def in_use(view: JoinedHost, vf: VfState) -> str | None:
    """The type that a VF must keep, since a server has it or it is excluded."""
    if not (vf.busy or vf.excluded) or (not vf.has_mdevs and not (vf.domains or vf.excluded)):
        return None
    seen = [
        m.type for m in view.host.last_seen.mdevs if m.vf == vf.address and m.uuid in view.named
    ]
    held = [m.type for m in sorted(vf.mdevs, key=lambda m: not m.active)] if vf.busy else []
    return next(iter([*held, *seen]), vf.type)


def choose(
    view: JoinedHost, card: Card, profile_id: int | None, asked: Sequence[str] = ()
) -> VgpuType | None:
    """One that is asked for or mapped already, or else the one for compute that fills a slice.

    No size suits every time-sliced card, and servers that are on one have settled it.
    """
    assert card.hardware
    vfs, whole = view.on(card), profile_id is None
    held = {in_use(view, vf) for vf in vfs if whole}
    here = Counter(vf.type for vf in vfs if vf.type)
    if not card.has_mdevs:  # Also what a script has set, or mdevs have had.
        here = here or Counter(vf.active.type for vf in vfs if vf.active)
        here = here or Counter(filter(None, (view.mapping.type_of(vf.address) for vf in vfs)))

    def rank(kind: VgpuType) -> tuple[object, ...]:
        named = (kind.id not in held, kind.id not in asked, -here[kind.id])
        usual = (kind.per_slice, not kind.name.endswith(("C", "CME")))
        return (*named, kind.id not in view.mapping.types, *usual)

    kinds = [kind for kind in card.hardware.types if kind.profile_id == profile_id]
    kinds = [kind for kind in kinds if not whole or kind.id in (*held, *asked, *here)]
    return min(kinds, key=rank, default=None)
