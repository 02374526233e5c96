"""A mapping of VFs to types and classes for this host's cards."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import NvmlInfo
from nova_mig.model.layout import ClassRule
from nova_mig.rules.host.config import naming, pci_lines
from nova_mig.rules.host.config.pci_lines import CardLines, Choices
from nova_mig.rules.host.join import cards, pools, vgpu_types
from nova_mig.rules.host.join.capacity import class_in_use
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.state import JoinedHost, VfState
from nova_mig.rules.nova.mapping import GROUPS_FOR_ANY_TYPE
from nova_mig.rules.slices import notation, solver
from nova_mig.rules.words import count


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
    passthrough: list[CardLines] = field(default_factory=list)  # For cards without mdevs.
    units: dict[str, int] = field(default_factory=dict)  # For each class of whole MIG slices.
    all_units: int = 0  # Of the cards that have such a class.

    @property
    def vf_types(self) -> dict[str, Group]:
        """The VFs of each type on those cards."""
        found: dict[str, Group] = {}
        for lines in self.passthrough:
            for vf, kind in lines.vf_types.items():
                if kind:
                    found.setdefault(kind, Group(lines.resource_class, lines.meaning)).vfs.append(
                        vf
                    )
        return found


def generate(view: JoinedHost, choices: Choices, *, map_once: bool = False) -> Generated:
    result = Generated()
    spare: list[VfState] = []
    for card in view.cards.values():
        if not _is_ours(view, card, choices):
            _carry_over(view, card, result)
        elif card.has_mdevs:
            spare += _map_card(view, card, choices, map_once, result)
        else:
            _pass_through(view, card, choices, map_once, result)
    _carry_over_virtual(view, result)
    if len(result.groups) == 1 and (view.host.nova.release or 0) < GROUPS_FOR_ANY_TYPE:
        _add_second_type(view, spare, choices.all_rules, result)
    _keep_classes(view, result)
    result.notes += [note for lines in result.passthrough for note in lines.notes]
    result.notes += _shared_classes(result)
    if result.passthrough and (config := view.host.nova.config.pci) and config.by_devname:
        where = config.by_devname[0]
        result.notes.append(f"report_in_placement allows no devname. Use an address at {where}.")
    _count_units(view, result)
    for group in result.groups.values():
        group.vfs.sort()
    result.groups = dict(sorted(result.groups.items(), key=lambda item: (len(item[0]), item[0])))
    return result


def _count_units(view: JoinedHost, result: Generated) -> None:
    for card in (card for card in view.cards.values() if card.hardware):
        assert card.hardware
        profiles, vfs = (
            {p.id: p for p in card.hardware.profiles},
            {vf.address for vf in view.on(card)},
        )
        own = {}
        for name, group in (*result.groups.items(), *result.vf_types.items()):
            kind = card.hardware.type(name) if vfs.intersection(group.vfs) else None
            if kind and kind.per_slice == 1 and kind.profile_id in profiles:
                own[group.resource_class] = profiles[kind.profile_id].compute_units
        result.units.update(own)
        result.all_units += max(p.compute_units for p in profiles.values()) if own else 0


def _is_ours(view: JoinedHost, card: Card, choices: Choices) -> bool:
    if not (card.gpu and card.gpu.vfs and card.hardware) or card.hardware.mixed_sizes:
        return False
    if card.hardware.mig:
        return cards.is_sliceable(card) and bool(card.gpu.sriov_vfs)
    changeable = card.state in (Readiness.READY, Readiness.UNMAPPED)
    return changeable and vgpu_types.choose(view, card, None, choices.types) is not None


def _put(result: Generated, rules: Sequence[ClassRule], card: Card, kind: str, vf: str) -> None:
    assert card.hardware
    product = naming.product(card.hardware, kind)
    result.groups.setdefault(kind, Group(product.mdev_class(rules), str(product))).vfs.append(vf)


def _needs(
    hardware: NvmlInfo, map_once: bool, template: bool
) -> Iterator[tuple[int | None, str, int]]:
    """In the order in which they get VFs. A template does not depend on the present slices."""
    if not hardware.mig:
        yield None, pools.TIME_SLICED, 1
    plain = solver.plain(hardware.profiles)
    present = solver.counts(piece.place for piece in hardware.slices)
    if map_once:  # The whole card first: it takes one VF, and nothing else can stand in for it.
        yield from ((p.id, p.name, 1) for p in sorted(plain, key=lambda p: -p.compute_units)[:1])
    if not template:
        yield from ((p.id, p.name, present[p.id]) for p in hardware.profiles if present[p.id])
    if map_once:
        others = sorted(set(hardware.profiles) - set(plain), key=lambda p: (p.max_count, p.id))
        yield from ((p.id, p.name, p.max_count) for p in (*plain, *others))


def _map_card(
    view: JoinedHost, card: Card, choices: Choices, map_once: bool, result: Generated
) -> list[VfState]:
    """Returns the VFs that are left."""
    assert card.hardware
    hardware, vfs = card.hardware, [vf for vf in view.on(card) if vf.available is not None]
    template = map_once and not any(vf.busy or vf.excluded or vf.labels for vf in vfs)
    have: Counter[int | None] = Counter()
    free, short = [], {}
    for vf in vfs:
        if kind := vgpu_types.in_use(view, vf):
            _put(result, choices.all_rules, card, kind, vf.address)
            have[found.profile_id if (found := hardware.type(kind)) else None] += 1
        elif not (vf.excluded or vf.busy):
            free.append(vf)
    wanted: list[str] = []
    for key, name, slices in _needs(hardware, map_once, template):
        chosen = vgpu_types.choose(view, card, key, choices.types)
        number = slices * (chosen.per_slice if chosen and not vfs[0].is_card else 1)
        given = min(max(0, number - have[key]), len(free) - len(wanted)) if chosen else 0
        wanted += [chosen.id] * given if chosen else []
        have[key] += given
        if have[key] < number and (chosen or not map_once):
            short[name] = f"{number - have[key]} of {number} {name}"
    if template:
        wanted.sort()
        result.notes += _left_idle(card, have)
    # Otherwise a VF keeps its type where it can, and with that its labels, mdev and provider.
    keepers = sorted(free, key=lambda vf: (not vf.labels, vf.active is None, vf.provider is None))
    for vf in () if template else keepers:
        if (kind := vf.active.type if vf.active else vf.type) and kind in wanted:
            wanted.remove(kind)
            free.remove(vf)
            _put(result, choices.all_rules, card, kind, vf.address)
    for kind, vf in zip(wanted, free, strict=False):
        _put(result, choices.all_rules, card, kind, vf.address)
    if short:
        lacking = ", ".join(short.values())
        result.notes.append(
            f"{card.address} has too few VFs or types, so this leaves out {lacking}."
        )
    if hardware.mig and not (hardware.slices or map_once):
        result.notes.append(f"{card.address} has no slices. Make some, or use --map-once.")
    return free[len(wanted) :]


def _left_idle(card: Card, mapped: Counter[int | None]) -> Iterator[str]:
    places = [piece.place for piece in card.hardware.slices] if card.hardware else []
    present = solver.counts(places)
    if unmapped := [
        place for place in places if present[place.profile_id] > mapped[place.profile_id]
    ]:
        yield f"{card.address} has {notation.spell(unmapped)}, which this cannot offer in full."


def _pass_through(
    view: JoinedHost, card: Card, choices: Choices, map_once: bool, result: Generated
) -> None:
    assert card.hardware
    layout = frozenset(piece.place for piece in card.hardware.slices)
    if view.host.intents and view.host.intents.reslice(card.address):
        result.passthrough += filter(None, [pci_lines.as_they_are(view, card)])
        result.notes.append(
            f"{card.address} is being re-sliced, so its lines stay as they were. Run nova-mig "
            "apply, and then this again."
        )
    elif lines := pci_lines.for_layout(view, card, layout, choices):
        result.passthrough.append(lines)
    else:
        drained = any(vf.drained for vf in view.on(card))
        fix = "Run nova-mig undrain first" if drained else "nova-mig layout set makes some"
        result.notes.append(f"{card.address} has no slices. {fix}.")
    if map_once:
        result.notes.append(f"--map-once does nothing for {card.address}, which has no mdevs.")


def _keep(view: JoinedHost, result: Generated, kind: str, vf: str, resource_class: str) -> None:
    group = Group(resource_class, "as it was", cap=view.mapping.caps.get(kind))
    result.groups.setdefault(kind, group).vfs.append(vf)


def _carry_over(view: JoinedHost, card: Card, result: Generated) -> None:
    if card.has_mdevs:
        mapped = [vf for vf in view.on(card) if vf.type]
        for vf in mapped:
            _keep(view, result, vf.type or "", vf.address, vf.resource_class)
        kept = bool(mapped)
    else:
        lines = pci_lines.as_they_are(view, card)
        result.passthrough += [lines] if lines else []
        kept = lines is not None
    if kept:
        result.notes.append(
            f"{card.address} is {card.state.value}, so its mapping stays as it was."
        )
    elif card.gpu and card.state is not Readiness.FOREIGN:
        result.notes.append(
            f"{card.address} is left out: it has no MIG mode, no VFs or no answer. "
            "nova-mig layout set prepares a card, and --vgpu-type names a time-sliced type."
        )


def _carry_over_virtual(view: JoinedHost, result: Generated) -> None:
    for address in view.host.nova.config.virtual_parents:
        if address in view.mapping.listed:
            kind, resource_class = view.mapping.listed[address]
            _keep(view, result, kind, address, resource_class)


def _add_second_type(
    view: JoinedHost, spare: list[VfState], rules: Sequence[ClassRule], result: Generated
) -> None:
    why = f"Before release {GROUPS_FOR_ANY_TYPE}, Nova ignores the group of an only type"
    for vf in reversed(spare):
        assert vf.card.hardware
        for profile in solver.largest_first(vf.card.hardware.profiles):
            kind = vgpu_types.choose(view, vf.card, profile.id)
            if kind and kind.id not in result.groups:
                _put(result, rules, vf.card, kind.id, vf.address)
                result.notes.append(f"{why}, so {kind.id} is mapped too.")
                return
    result.notes.append(f"{why}, and no VF is left for a second. It will offer VGPU on every VF.")


def _keep_classes(view: JoinedHost, result: Generated) -> None:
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
    for lines in result.passthrough:
        meanings[lines.resource_class].append(lines.meaning)
    for name, shared in meanings.items():
        if len(set(shared)) > 1:
            yield (
                f"{name} would stand for {' and for '.join(dict.fromkeys(shared))}, which then "
                "share flavors and quota. Tell them apart with --class-rule."
            )
