"""A mapping of VFs to types and classes for this host's cards."""

import fnmatch
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.framework import VFIO
from nova_mig.model.gpu import Hardware, VgpuType
from nova_mig.model.layout import ClassRule
from nova_mig.rules.case import count
from nova_mig.rules.join import cards, pools
from nova_mig.rules.join.capacity import class_in_use
from nova_mig.rules.join.cards import Card, State
from nova_mig.rules.join.state import VfState, View
from nova_mig.rules.layouts import notation, solver
from nova_mig.rules.nova import pci
from nova_mig.rules.nova.mapping import GROUPS_FOR_ANY_TYPE

_OWN_SLICE, _SHARED = "CUSTOM_MIG_{profile}", "CUSTOM_VGPU_{profile}"


@dataclass(frozen=True)
class GenerateOptions:
    rules: Sequence[ClassRule] = ()
    map_once: bool = False
    types: Sequence[str] = ()  # Those to use where a card has a choice.


@dataclass
class Group:
    resource_class: str
    meaning: str  # The card and profile, for people.
    vfs: list[str] = field(default_factory=list)
    cap: int | None = None


@dataclass
class Generated:
    groups: dict[str, Group] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # For cards without mdevs: the VFs of each type, and those to offer under each class.
    vf_types: dict[str, Group] = field(default_factory=dict)
    passthrough: dict[str, list[str]] = field(default_factory=dict)


def generate(view: View, wishes: GenerateOptions) -> Generated:
    result, rules = Generated(), wishes.rules
    spare: list[VfState] = []
    for card in view.cards.values():
        if not _is_ours(view, card, wishes):
            _carry_over(view, card, result)
        elif card.framework is VFIO:
            _pass_through(view, card, wishes, result)
        else:
            spare += _map_card(view, card, wishes, result)
    _carry_over_virtual(view, result)
    if len(result.groups) == 1 and (view.host.nova.release or 0) < GROUPS_FOR_ANY_TYPE:
        _add_second_type(view, spare, rules, result)
    _keep_classes(view, result)
    result.notes += _shared_classes(result)
    result.notes += _beside_pci(view) if result.passthrough else ()
    for group in (*result.groups.values(), *result.vf_types.values()):
        group.vfs.sort()
    result.groups = dict(sorted(result.groups.items(), key=lambda item: (len(item[0]), item[0])))
    return result


def type_named(view: View, text: str) -> str:
    """By its ID, its number or its name."""
    kinds = [kind for gpu in view.host.gpus if gpu.hardware for kind in gpu.hardware.types]
    for kind in kinds:
        spellings = (kind.id, kind.id.removeprefix(cards.TYPE_PREFIX), kind.name, kind.short_name)
        if text.strip().lower() in map(str.lower, spellings):
            return kind.id
    known = ", ".join(dict.fromkeys(kind.short_name for kind in kinds))
    raise LookupError(f"no card has the type {text[:60]}; they have {known or 'none'}")


def _is_ours(view: View, card: Card, wishes: GenerateOptions) -> bool:
    if not (card.gpu and card.gpu.vfs and card.hardware) or card.hardware.mixed_sizes:
        return False
    if card.hardware.mig:
        return cards.is_sliceable(card) and bool(card.gpu.sriov_vfs)
    changeable = card.state in (State.READY, State.UNMAPPED)
    return changeable and _choose_type(view, card, None, wishes.types) is not None


def _type_in_use(view: View, vf: VfState) -> str | None:
    if not (vf.busy or vf.excluded) or (vf.vfio and not (vf.domains or vf.excluded)):
        return None
    seen = [
        m.type for m in view.host.last_seen.mdevs if m.vf == vf.address and m.uuid in view.named
    ]
    held = [m.type for m in sorted(vf.mdevs, key=lambda m: not m.active)] if vf.busy else []
    return next(iter([*held, *seen]), vf.type)


def _choose_type(
    view: View, card: Card, profile_id: int | None, asked: Sequence[str] = ()
) -> VgpuType | None:
    """One that is asked for or mapped already, or else the one for compute that fills a slice.

    No size suits every time-sliced card, and servers that are on one have settled it.
    """
    assert card.hardware
    vfs, whole = view.on(card), profile_id is None
    in_use = {_type_in_use(view, vf) for vf in vfs if whole}
    here = Counter(vf.type for vf in vfs if vf.type)
    if card.framework is VFIO:  # Also what a script has set, and what the host had with mdevs.
        here = here or Counter(vf.active.type for vf in vfs if vf.active)
        here = here or Counter(filter(None, (view.mapping.type_of(vf.address) for vf in vfs)))

    def rank(kind: VgpuType) -> tuple[object, ...]:
        named = (kind.id not in in_use, kind.id not in asked, -here[kind.id])
        usual = (kind.per_slice, not kind.name.endswith(("C", "CME")))
        return (*named, kind.id not in view.mapping.types, *usual)

    kinds = [kind for kind in card.hardware.types if kind.profile_id == profile_id]
    kinds = [kind for kind in kinds if not whole or kind.id in (*in_use, *asked, *here)]
    return min(kinds, key=rank, default=None)


def _put(result: Generated, rules: Sequence[ClassRule], card: Card, kind: str, vf: str) -> None:
    assert card.hardware
    found, model = card.hardware.type(kind), card.hardware.name
    profiles = {profile.id: profile.name for profile in card.hardware.profiles}
    if found and card.hardware.is_shared(found.profile_id):
        profile, default = found.short_name, _SHARED
    else:
        known = found and found.profile_id is not None and profiles.get(found.profile_id)
        profile, default = known or kind, _OWN_SLICE
    matching = (
        rule.resource_class
        for rule in rules
        if fnmatch.fnmatchcase(model.upper(), rule.model.upper())
        and fnmatch.fnmatchcase(profile.upper(), rule.profile.upper())
    )
    name = next(matching, default).replace("{profile}", notation.as_class(profile))
    result.groups.setdefault(kind, Group(name, f"{profile} on {model}")).vfs.append(vf)


def _needs(hardware: Hardware, map_once: bool) -> Iterator[tuple[int | None, str, int]]:
    """In the order in which they get VFs: the slices that exist, the plain profiles, the rest."""
    if not hardware.mig:
        yield None, pools.TIME_SLICED, 1
    present = solver.counts(piece.place for piece in hardware.slices)
    yield from ((p.id, p.name, present[p.id]) for p in hardware.profiles if present[p.id])
    if map_once:
        plain = solver.plain(hardware.profiles)
        others = sorted(set(hardware.profiles) - set(plain), key=lambda p: (p.max_count, p.id))
        yield from ((p.id, p.name, p.max_count) for p in (*plain, *others))


def _map_card(view: View, card: Card, wishes: GenerateOptions, result: Generated) -> list[VfState]:
    """Returns the VFs that are left."""
    assert card.hardware
    hardware, vfs = card.hardware, [vf for vf in view.on(card) if vf.available is not None]
    have: Counter[int | None] = Counter()
    free, short = [], {}
    for vf in vfs:
        if kind := _type_in_use(view, vf):
            _put(result, wishes.rules, card, kind, vf.address)
            have[found.profile_id if (found := hardware.type(kind)) else None] += 1
        elif not vf.excluded and (vf.vfio or not vf.busy):
            free.append(vf)
    wanted: list[str] = []
    for key, name, slices in _needs(hardware, wishes.map_once):
        chosen = _choose_type(view, card, key, wishes.types)
        number = slices * (chosen.per_slice if chosen and not vfs[0].is_card else 1)
        given = min(max(0, number - have[key]), len(free) - len(wanted)) if chosen else 0
        wanted += [chosen.id] * given if chosen else []
        have[key] += given
        if have[key] < number and (chosen or not wishes.map_once):
            short[name] = f"{number - have[key]} of {number} {name}"
    # A VF keeps its type where it can, and with that its mdev and its provider.
    for vf in sorted(free, key=lambda vf: (vf.active is None, vf.provider is None)):
        if (kind := vf.active.type if vf.active else vf.type) and kind in wanted:
            wanted.remove(kind)
            free.remove(vf)
            _put(result, wishes.rules, card, kind, vf.address)
    for kind, vf in zip(wanted, free, strict=False):
        _put(result, wishes.rules, card, kind, vf.address)
    if short:
        lacking = ", ".join(short.values())
        result.notes.append(
            f"{card.address} has too few VFs or types, so this leaves out {lacking}."
        )
    if hardware.mig and not (hardware.slices or wishes.map_once):
        result.notes.append(f"{card.address} has no slices. Make some, or use --map-once.")
    return free[len(wanted) :]


def _pass_through(view: View, card: Card, wishes: GenerateOptions, result: Generated) -> None:
    """Nova takes any VF of a card, so it gets those of one type, and none without a vGPU."""
    own = Generated()
    _map_card(view, card, replace(wishes, map_once=False), own)
    result.notes += own.notes
    if not own.groups:
        return
    held = [vf for vf in view.on(card) if vf.domains]
    addresses = {vf.address for vf in held}
    kind = max(
        own.groups, key=lambda k: (len(addresses & {*own.groups[k].vfs}), len(own.groups[k].vfs))
    )
    group, provider = own.groups[kind], view.card_providers.get(card.address)
    used = [i.resource_class for i in provider.inventories if i.used] if provider else []
    if used and used[0] != group.resource_class:
        result.notes.append(f"{card.address} keeps the class {used[0]}, since servers hold it.")
    if others := [other.meaning for other in own.groups.values() if other is not group]:
        result.notes.append(
            f"Nova cannot tell the VFs of {card.address} apart, so this leaves out "
            f"{' and '.join(others)}. Slice the card with one profile."
        )
    offered = sorted({*group.vfs, *addresses})
    result.passthrough.setdefault([*used, group.resource_class][0], []).extend(offered)
    for name, each in own.groups.items():
        if kept := [vf for vf in each.vfs if vf in offered]:
            result.vf_types.setdefault(name, replace(each, vfs=[])).vfs.extend(kept)


def _keep(view: View, result: Generated, kind: str, vf: str, resource_class: str) -> None:
    group = Group(resource_class, "as it was", cap=view.mapping.caps.get(kind))
    result.groups.setdefault(kind, group).vfs.append(vf)


def _beside_pci(view: View) -> Iterator[str]:
    specs = (vf.passthrough for vf in view.vfs.values() if vf.vfio)
    if tagged := [spec.where for spec in specs if spec and spec.traits]:
        yield f"{tagged[0]} has traits or live_migratable. Add those to the new lines yourself."
    if (config := view.host.nova.config.pci) and config.by_devname:
        yield f"report_in_placement allows no devname. Use an address at {config.by_devname[0]}."


def _carry_over(view: View, card: Card, result: Generated) -> None:
    kept = [vf for vf in view.on(card) if vf.type or (vf.vfio and vf.passthrough)]
    nova = view.host.nova
    for vf in kept:
        if not vf.vfio:
            _keep(view, result, vf.type or "", vf.address, vf.resource_class)
        if vf.vfio and vf.type:
            result.vf_types.setdefault(vf.type, Group("", "as it was")).vfs.append(vf.address)
        # From the file, since a VF that is missing now is not on offer.
        spec = pci.spec_for(nova.config, nova.release, card.gpu, vf.address)
        if vf.vfio and spec and card.gpu:
            result.passthrough.setdefault(pci.class_of(spec, card.gpu), []).append(vf.address)
    if kept:
        result.notes.append(
            f"{card.address} is {card.state.value}, so its mapping stays as it was."
        )
    elif card.gpu and card.state is not State.FOREIGN:
        result.notes.append(
            f"{card.address} is left out: it has no MIG mode, no VFs or no answer. "
            "nova-mig layout set prepares a card, and --vgpu-type names a time-sliced type."
        )


def _carry_over_virtual(view: View, result: Generated) -> None:
    for address in view.host.nova.config.virtual_parents:
        if address in view.mapping.listed:
            kind, resource_class = view.mapping.listed[address]
            _keep(view, result, kind, address, resource_class)


def _add_second_type(
    view: View, spare: list[VfState], rules: Sequence[ClassRule], result: Generated
) -> None:
    why = f"Before release {GROUPS_FOR_ANY_TYPE}, Nova ignores the group of an only type"
    for vf in reversed(spare):
        assert vf.card.hardware
        for profile in solver.largest_first(vf.card.hardware.profiles):
            kind = _choose_type(view, vf.card, profile.id)
            if kind and kind.id not in result.groups:
                _put(result, rules, vf.card, kind.id, vf.address)
                result.notes.append(f"{why}, so {kind.id} is mapped too.")
                return
    result.notes.append(f"{why}, and no VF is left for a second. It will offer VGPU on every VF.")


def _keep_classes(view: View, result: Generated) -> None:
    """A type has one class, and nova-compute does not start if a VF in use changes its own."""
    for kind, group in result.groups.items():
        vfs = [view.vfs[PciAddress(vf)] for vf in group.vfs if vf in view.vfs]
        used = [vf for vf in vfs if vf.allocated or (vf.busy and view.host.tree is None)]
        kept = class_in_use(used[0]) if used else group.resource_class
        if kept != group.resource_class:
            result.notes.append(
                f"{kind} keeps the class {kept}, not {group.resource_class}, because of "
                f"{count(len(used), 'VF')} in use. nova-mig config check gives the safe order."
            )
            group.resource_class = kept
        for vf in used:
            if class_in_use(vf) != kept:
                group.vfs.remove(vf.address)
                result.notes.append(f"{vf.address} is in use under another class, and is left out.")
        if kind in view.mapping.caps and group.cap is None:
            result.notes.append(f"max_instances of {kind} is dropped, since pins set the count.")


def _shared_classes(result: Generated) -> Iterator[str]:
    meanings = defaultdict(list)
    for group in result.groups.values():
        meanings[group.resource_class].append(group.meaning)
    for name, shared in meanings.items():
        if len(set(shared)) > 1:
            yield (
                f"{name} would stand for {' and for '.join(dict.fromkeys(shared))}, which then "
                "share flavors and quota. Tell them apart with --class-rule."
            )
