"""What device_spec and an alias should say of a card without mdevs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import VgpuType
from nova_mig.model.layout import ClassRule, Layout
from nova_mig.model.pci import LIVE_MIGRATABLE, Alias, DeviceSpec, Pci
from nova_mig.rules.host.config import naming
from nova_mig.rules.host.frameworks import vfio, vfio_layouts
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.state import JoinedHost
from nova_mig.rules.nova import migration, pci
from nova_mig.rules.slices import notation
from nova_mig.rules.words import count


@dataclass(frozen=True)
class Choices:
    """What the operator has said about types and class names."""

    rules: Sequence[ClassRule] = ()  # Of nova-mig.conf, which hosts with mdevs share.
    flag_rules: Sequence[ClassRule] = ()  # Of the command line.
    types: Sequence[str] = ()  # Those to use where a card has a choice.
    with_list: bool = False  # The VFs that have no vGPU yet are about to get one.

    @property
    def all_rules(self) -> tuple[ClassRule, ...]:
        return (*self.flag_rules, *self.rules)


@dataclass(frozen=True)
class CardLines:
    card: PciAddress
    meaning: str
    vf_types: dict[PciAddress, str | None]  # The VFs to offer. None where we keep no type.
    resource_class: str
    traits: tuple[str, ...]
    live_migratable: bool | None  # None leaves the tag out.
    alias: Alias
    has_alias: bool  # nova.conf has it already.
    comments: tuple[str, ...] = ()  # For the file.
    notes: tuple[str, ...] = ()  # For the operator.


def for_layout(view: JoinedHost, card: Card, layout: Layout, choices: Choices) -> CardLines | None:
    """Nova takes any VF of a card, so it gets those of one type, and none without a vGPU."""
    assert card.hardware
    if (kind := vfio_layouts.choose(view, card, layout, choices.types)) is None:
        return None
    types = vfio_layouts.vf_types(view, card, layout, kind)
    offered = {vf: name for vf, name in sorted(types.items()) if not view.vfs[vf].excluded}
    name, why = _class(view, card, kind, choices)
    untyped = [vf for vf in offered if not (view.vfs[vf].active or view.vfs[vf].passthrough)]
    is_growing = 0 < len(untyped) < len(offered) and view.card_type(card) == kind.id
    if is_growing and not choices.with_list:
        # Nova would hand those out from its start on, before anything has given them a vGPU.
        offered = {vf: wanted for vf, wanted in offered.items() if vf not in untyped}
        why.append(
            f"{card.address} has room for {count(len(untyped), 'more vGPU')}. To offer that too, "
            f"first run nova-mig layout set {card.address} {notation.spell(layout)}"
        )
    lines = _lines(view, card, str(naming.product(card.hardware, kind.id)), {**offered}, name)
    notes = (*why, *_left_out(card, layout, kind), *_former_classes(view, card, name))
    return replace(lines, notes=(*notes, *lines.notes)) if offered else None


def as_they_are(view: JoinedHost, card: Card) -> CardLines | None:
    """From the file, since a VF that is missing now is not on offer."""
    specs = _specs(view, card)
    if not (specs and card.gpu):
        return None
    name = pci.class_of(next(iter(specs.values())), card.gpu)
    return _lines(view, card, "as it was", {vf: view.vfs[vf].type for vf in specs}, name)


def are_in_the_file(view: JoinedHost, lines: CardLines) -> bool:
    offered = [vf for vf in view.on(view.cards[lines.card]) if vf.passthrough]
    now = {vf.address: vf.resource_class for vf in offered}
    return now == dict.fromkeys(lines.vf_types, lines.resource_class)


def _specs(view: JoinedHost, card: Card) -> dict[PciAddress, DeviceSpec]:
    nova = view.host.nova
    found = {
        vf.address: pci.spec_for(nova.config, nova.release, card.gpu, vf.address)
        for vf in view.on(card)
    }
    return {address: spec for address, spec in found.items() if spec}


def _present_class(view: JoinedHost, card: Card, kind: VgpuType) -> str | None:
    """The one that device_spec gives the card, if that stands for this type."""
    names = Counter(vf.resource_class for vf in view.on(card) if vf.passthrough)
    true = (name for name, _ in names.most_common() if name not in view.former_classes(card))
    return next(true, None) if view.card_type(card) in (None, kind.id) else None


def _class(view: JoinedHost, card: Card, kind: VgpuType, choices: Choices) -> tuple[str, list[str]]:
    """With what there is to say about that choice."""
    assert card.hardware
    product, provider = (
        naming.product(card.hardware, kind.id),
        view.pci_providers.get(card.address),
    )
    twins = (other for other in view.vfio_cards if view.card_type(other) == kind.id)
    present = filter(None, (_present_class(view, each, kind) for each in (card, *twins)))
    for_mdevs = product.mdev_class(choices.rules)
    name, notes = next(present, naming.pci_twin(for_mdevs)), []
    if ruled := product.class_by_rule(choices.flag_rules):
        taken = ruled in {for_mdevs, product.mdev_class(()), *_mdev_classes(view)}
        name = naming.pci_twin(ruled) if taken else ruled
        notes += [f"{ruled} is a class of mdevs, so {card.address} gets {name}."] if taken else []
    is_retyped = view.card_type(card) not in (None, kind.id)
    if name in (vfio.classes(view, card) if is_retyped else view.former_classes(card)):
        name += f"_{notation.as_class(kind.short_name)}"
    used = [held.resource_class for held in provider.inventories if held.used] if provider else []
    if used and used[0] != name:
        return used[0], [f"{card.address} keeps the class {used[0]}, since servers hold it."]
    if name == for_mdevs:
        notes.append(
            f"{card.address} keeps the class {name}, which hosts with mdevs may use too. A flavor "
            f"with resources:{name} would boot here with no GPU."
        )
    return name, notes


def _mdev_classes(view: JoinedHost) -> set[str]:
    return {name for _, name in view.mapping.listed.values()}


def _former_classes(view: JoinedHost, card: Card, name: str) -> Iterator[str]:
    mapped = (vf.address for vf in view.on(card) if view.mapping.type_of(vf.address))
    if former := sorted({view.mapping.class_of(address) for address in mapped} - {name}):
        yield (
            f"With mdevs {card.address} had {' and '.join(former)}. It gets {name}, since a flavor "
            "that asks for its class by resources: would boot here with no GPU. Make new flavors "
            "and quotas."
        )


def _left_out(card: Card, layout: Layout, kind: VgpuType) -> Iterator[str]:
    if others := [place for place in layout if place.profile_id != kind.profile_id]:
        yield (
            f"Nova cannot tell the VFs of {card.address} apart, so this leaves out "
            f"{notation.spell(others)}. Slice the card with one profile."
        )


def _lines(
    view: JoinedHost, card: Card, meaning: str, vf_types: dict[PciAddress, str | None], name: str
) -> CardLines:
    assert card.gpu
    specs = list(_specs(view, card).values())
    traits = {trait for spec in specs for trait in spec.traits} - {LIVE_MIGRATABLE}
    comments, notes = [], []
    if specs and pci.class_of(specs[0], card.gpu) != name and traits:
        notes.append(f"{card.address} keeps {', '.join(sorted(traits))}. Check that it still fits.")
    live = next((spec.live_migratable for spec in specs if spec.live_migratable is not None), None)
    if live is None and (lacking := migration.lacking_for_the_tag(view.host)):
        comments.append(
            f"Without live_migratable, since it takes {lacking[0]}. Servers that are built "
            "meanwhile can never migrate live, even once it is added."
        )
    elif live is None:
        live = True
    aliases = (view.host.nova.config.pci or Pci()).aliases
    alias = next((alias for alias in aliases if alias.resource_class == name), None)
    if alias and live and not alias.live_migratable:
        notes.append(
            f"Add live_migratable to the alias {alias.name} once every host that offers {name} has "
            "it. Only servers that are built after that can migrate live."
        )
    new = Alias(notation.as_flavor(name), name, live_migratable=live or None)
    return CardLines(
        card=card.address,
        meaning=meaning,
        vf_types=vf_types,
        resource_class=name,
        traits=tuple(sorted(traits)),
        live_migratable=live,
        alias=alias or new,
        has_alias=alias is not None,
        comments=tuple(comments),
        notes=tuple(notes),
    )
