"""What a restart of nova-compute with other files, or as another release, would do."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nova_mig.model.address import PciAddress
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.host import Host
from nova_mig.model.intents import Intents
from nova_mig.model.nova import Mapping, NovaCompute
from nova_mig.model.placement import Inventory, Provider
from nova_mig.rules.host.assessment import Assessment, assess
from nova_mig.rules.host.join import busy_slices
from nova_mig.rules.host.join.capacity import class_in_use
from nova_mig.rules.host.join.state import NO_MAPPING
from nova_mig.rules.nova import inventory, mapping, pci
from nova_mig.rules.nova.mapping import DEFINES_MDEVS
from nova_mig.rules.nova.trust import Doubt

# nova-mig apply mends these, but it must do so before the restart.
_MEND_FIRST = ("mdev-missing", "definition-stale", "mdev-surplus")
_STOP_NOVA = (
    "class-conflict",
    "config-invalid",
    "mdev-missing",
    "pci-classes-mixed",
    "pci-invalid",
    "provider-config-invalid",
)


@dataclass(frozen=True)
class Change:
    vf: PciAddress
    before: tuple[str, str] | None  # Its type and class; None is unmapped.
    after: tuple[str, str] | None
    servers: tuple[str, ...]


@dataclass(frozen=True)
class Forecast:
    resource_class: str
    before: int | None
    after: int | None  # What Placement offers once Nova has restarted.
    repaired: int | None  # And once nova-mig has repaired the host.


@dataclass(frozen=True)
class Preview:
    result: Assessment  # Of the host with the new files.
    changes: tuple[Change, ...] = ()
    created: tuple[PciAddress, ...] = ()
    deleted: tuple[PciAddress, ...] = ()
    orphaned: tuple[PciAddress, ...] = ()
    capacity: tuple[Forecast, ...] = ()
    renames: tuple[tuple[str, ...], ...] = ()  # For each class in use, the steps in a safe order.

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Those that need something done first."""
        return tuple(
            found
            for found in self.result.findings
            if found.severity is not Severity.INFO
            and (not found.automatic or found.code in _MEND_FIRST)
        )

    @property
    def starts(self) -> bool | None:
        """Whether nova-compute would. None if something that could stop it was not seen."""
        defines = (self.result.host.nova.release or DEFINES_MDEVS) >= DEFINES_MDEVS
        fatal = (*_STOP_NOVA, *(["definition-stale"] if defines else []))
        if any(found.code in fatal for found in self.result.errors):
            return False
        return None if self.result.unchecked or self.result.doubt is Doubt.RELEASE else True


def _running_mapping(nova: NovaCompute) -> Mapping:
    reading, *others = mapping.readings(nova.started_with or nova.config, nova.release)
    return reading if isinstance(reading, Mapping) and not others else NO_MAPPING


def preview(host: Host, files: NovaCompute, release: int | None) -> Preview:
    """Takes the nova-compute whose files are to be used, which may be the host's own."""
    nova = NovaCompute(files.files, files.config, release or host.nova.release, None, None, None)
    nova, config = replace(nova, provider_files=files.provider_files), files.config
    # An observation has the driver's answers only for the types that were enabled then.
    layouts = {
        gpu.address: frozenset(piece.place for piece in gpu.hardware.slices)
        for gpu in host.gpus
        if gpu.hardware
    }
    tree = host.tree and replace(host.tree, retired=())
    intents = host.intents and Intents(vgpus=tuple(host.intents.vgpus_by_card.values()))
    future = replace(host, nova=nova, memory=None, tree=tree, intents=intents)
    future = busy_slices.project(future, layouts, {group.type for group in config.groups})
    result = assess(future)
    if result.doubt:
        return Preview(result)
    changes = (*_changes(result, _running_mapping(host.nova)), *_pci_changes(result, host.nova))
    seen = _with_providers(Preview(result, changes, renames=tuple(_renames(result))))
    if future.tree and (cards := tuple(_card_providers(result))) != future.tree.cards:
        return replace(seen, result=assess(replace(future, tree=replace(future.tree, cards=cards))))
    return seen


def _card_providers(result: Assessment) -> Iterator[Provider]:
    """Once Nova has started. Where it writes another class or total, that ends a fence."""
    view = result.view
    for address, provider in view.pci_providers.items():
        card = view.cards.get(address)
        vfs = view.on(card) if card and card in view.vfio_cards else []
        offered = Counter(vf.resource_class for vf in vfs if vf.passthrough)
        now = {held.resource_class: held.total or held.capacity for held in provider.inventories}
        if not vfs or provider.allocated or offered == now:
            yield provider
        elif offered:
            new = (Inventory(name, total, 0, total) for name, total in offered.items())
            yield replace(provider, inventories=tuple(new))


def _changes(result: Assessment, old: Mapping) -> Iterator[Change]:
    for vf in (vf for vf in result.view.vfs.values() if vf.has_mdevs):
        kind = old.type_of(vf.address)
        supported = vf.card.hardware is None or vf.card.hardware.type(kind) is not None
        mapped = kind is not None and (supported or vf.address in old.listed)
        before = (kind, old.class_of(vf.address)) if kind and mapped else None
        after = (vf.type, vf.resource_class) if vf.type else None
        if before != after:
            yield Change(vf.address, before, after, vf.servers)


def _pci_changes(result: Assessment, old: NovaCompute) -> Iterator[Change]:
    for vf in result.view.vfs.values():
        if not vf.has_mdevs and vf.card.gpu and vf.available is not None:
            kind = vf.type or (vf.active.type if vf.active else "no vGPU")
            spec = pci.spec_for(
                old.started_with or old.config, old.release, vf.card.gpu, vf.address
            )
            before = (kind, pci.class_of(spec, vf.card.gpu)) if spec else None
            after = (kind, vf.resource_class) if vf.passthrough else None
            if before != after:
                yield Change(vf.address, before, after, vf.servers)


def _with_providers(so_far: Preview) -> Preview:
    result = so_far.result
    view, totals = result.view, inventory.predict(result.host, result.view.mapping)
    deletes = (
        result.host.nova.release or mapping.GROUPS_FOR_ANY_TYPE
    ) >= mapping.GROUPS_FOR_ANY_TYPE
    created, deleted, orphaned = [], [], []
    after: Counter[str] = Counter()
    for vf in view.vfs.values():
        total, provider = totals.get(vf.address), vf.provider or vf.former
        after[vf.resource_class] += not vf.has_mdevs and vf.is_offered
        if total:
            after[vf.resource_class] += total
            created += [vf.address] if vf.provider is None else []
        elif vf.provider and total == 0 and deletes and not vf.allocated:
            deleted.append(vf.address)
        elif provider:  # Nova leaves it as it is.
            after.update({held.resource_class: held.capacity for held in provider.inventories})
            kind = vf.type if vf.has_mdevs else view.mapping.type_of(vf.address)
            orphaned += [vf.address] if kind is None else []
    known = result.host.tree is not None
    return replace(
        so_far,
        created=tuple(created if known else ()),
        deleted=tuple(deleted),
        orphaned=tuple(orphaned),
        capacity=tuple(
            Forecast(c.resource_class, c.advertised, after[c.resource_class], c.real)
            for c in result.capacity
        ),
    )


def _renames(result: Assessment) -> Iterator[tuple[str, ...]]:
    conflicts = [f for f in result.findings if f.code == "class-conflict"]
    vfs = [result.view.vfs[address] for found in conflicts for address in found.vfs]
    for old, new, kind in dict.fromkeys((class_in_use(v), v.resource_class, v.type) for v in vfs):
        here = [vf for vf in vfs if (class_in_use(vf), vf.type) == (old, kind)]
        addresses = ", ".join(vf.address for vf in here)
        servers = ", ".join(server for vf in here for server in vf.servers)
        others = {a for a, (k, _) in result.view.mapping.listed.items() if k == kind}
        rest = f" That leaves it none, so take {kind} out of enabled_mdev_types too."
        yield (
            f"Create flavors that ask for {new}, and stop using those for {old}.",
            f"Set mdev_class = {new} in [mdev_{kind}], but take {addresses} out of its "
            f"device_addresses.{rest if len(others) == len(here) else ''}",
            "Check that file, restart nova-compute, and run nova-mig apply. The servers go on "
            "running.",
            f"Resize {servers} to the new flavors, or delete them.",
            f"Put {addresses} back, restart nova-compute, and run nova-mig apply.",
        )
