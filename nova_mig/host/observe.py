"""Reads the four accounts of this host into one frozen value."""

import logging
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from nova_mig.conf.options import Options
from nova_mig.errors import BadInput, Unavailable
from nova_mig.host import find_nova
from nova_mig.host.host_systems import THIS_HOST, HostSystems
from nova_mig.host.state import StateStore
from nova_mig.model import managers
from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu, Vgpu
from nova_mig.model.host import Domain, Host, Unchecked
from nova_mig.model.intents import Intents
from nova_mig.model.last_seen import LastSeen
from nova_mig.model.memory import Memory
from nova_mig.model.placement import Tree
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join import provider_files
from nova_mig.rules.host.join.cards import DRIVER
from nova_mig.rules.nova import pci
from nova_mig.systems.libvirt import libvirt_link
from nova_mig.systems.nova import nova_compute
from nova_mig.systems.nova.nova_conf import ParsedNovaConf
from nova_mig.systems.openstack.placement import Detail, Placement

LOG = logging.getLogger(__name__)
ReadCards = Callable[[Sequence[Gpu], Sequence[str], float], list[Gpu]]


@dataclass(frozen=True)
class _Guests:
    """What libvirt says."""

    domains: tuple[Domain, ...] | None = None
    definitions: tuple[Vgpu, ...] = ()
    can_define: bool = False
    version: int | None = None
    qemu_version: int | None = None


class Observer:
    """It only reads. It keeps its connections from one observation to the next."""

    def __init__(
        self,
        options: Options,
        read_cards: ReadCards | None = None,
        *,
        aggregates: bool = False,
        systems: HostSystems = THIS_HOST,
    ) -> None:
        systems.require_root()
        self.options, self.systems, self._aggregates = options, systems, aggregates
        self._read_cards = read_cards or systems.read_cards
        self.found, self._is_fresh = systems.find_nova(options), True  # As of the last observation.
        self.conf = self.found.conf  # The one that the connections were made from.
        self.libvirt_uri = self.found.libvirt_uri
        self.libvirt = systems.libvirt(self.libvirt_uri, options.libvirt_timeout)
        self._connect_to_placement(self.found)
        self.store = StateStore(options.state_dir)
        self.without_placement: Unchecked | None = None  # Set, it is not asked.
        # Whoever looks again and again must not: sriov-manage fails on a card that is open.
        self.opens_cards_without_vfs = True
        self._root: str | None = None
        self._unlisted: set[str] = set()

    def _connect_to_placement(self, found: find_nova.LocatedNova) -> None:
        self._authorities, seconds = found.authorities, self.options.placement_timeout
        self.placement = Placement(self.systems.placement(found.conf, found.authorities, seconds))

    def close(self) -> None:
        self.libvirt.close()
        self.placement.close()

    def observe(self, *, reuse: Sequence[Gpu] = ()) -> Host:
        """Cards in reuse are not asked again.

        The order is that of a build: allocation, then mdev and domain. So whatever a later
        read shows as in use, no earlier one makes it look idle.
        """
        self.found = found = self.found if self._is_fresh else self.systems.find_nova(self.options)
        self._is_fresh = False
        if found.authorities != self._authorities:  # nova-compute has started, or stopped.
            self.placement.close()
            self._connect_to_placement(found)
        unchecked: list[Unchecked] = []
        types = [group.type for group in found.nova.config.groups]
        intents, last_seen = self._intents(unchecked), self.store.last_seen()
        with ThreadPoolExecutor(1) as pool:
            listing = pool.submit(lambda: (self.systems.mdevs(), *self.systems.gpus()))
            asking = pool.submit(lambda: self._cards(listing.result()[1], types, reuse))

            def detail() -> Detail:
                mdevs, gpus, _ = listing.result()
                by_card = self._by_card(gpus, intents, last_seen)
                return Detail({*(m.vf for m in mdevs), *(gpu.address for gpu in gpus)}, by_card)

            name = self._hostname(unchecked)
            tree = self._tree(name, found.conf, detail, unchecked)
            earlier, gpus, other_parents = listing.result()
            specs = found.nova.config.pci and found.nova.config.pci.specs
            may_migrate = specs or self.options.publish or found.nova.permits_post_copy
            guests = self._guests(earlier, unchecked, with_qemu=bool(may_migrate or detail().cards))
            xids, manager_runs = dict(self.systems.xids().by_card), self.systems.manager_runs()
        cards, active = asking.result(), self.systems.mdevs()
        if active != earlier:  # What the cards have available must not be older than the mdevs.
            cards = self._cards(gpus, types, [*reuse, *(gpu for gpu in cards if gpu.fault)])
        removing = list(self._being_removed(cards, active, guests, last_seen))
        host = Host(
            name=tree.root_name if tree else name,
            observed_at=self.systems.timer.now(),
            nova=found.nova,
            gpus=tuple(replace(gpu, xids=xids.get(gpu.address, ())) for gpu in cards),
            other_parents=tuple(other_parents),
            mdevs=_merge([*active, *removing], guests.definitions),
            domains=guests.domains,
            can_define=guests.can_define,
            tree=tree,
            excluded=self.options.exclude_addresses,
            unchecked=tuple(unchecked),
            memory=_memory(self.systems, found.conf, tree, guests.domains),
            last_seen=last_seen,
            intents=intents,
            vf_types=self.options.vf_types,
            managers=self.systems.enabled_units(*managers.UNITS),
            slicing=self.options.slicing,
            unlisted=tuple(mdev.uuid for mdev in active if mdev.uuid in self._unlisted),
            modular_libvirt=bool(self._unlisted) and self.systems.has_modular_libvirt(),
            libvirt_version=guests.version,
            qemu_version=guests.qemu_version,
            placement_release=self.options.placement_release,
            agents_labels=self.options.label_names,
            manager_runs=manager_runs,
            removing=tuple(mdev.uuid for mdev in removing),
            half_made=tuple(g.address for g in gpus if self.systems.half_made(g.address).exists()),
        )
        if LOG.isEnabledFor(logging.DEBUG):
            _log(host, found)
        return vfio.as_mdevs(provider_files.set_inventories_aside(host))

    def _by_card(
        self, gpus: Sequence[Gpu], intents: Intents | None, last_seen: LastSeen
    ) -> set[PciAddress]:
        """The cards that Nova may count as a whole."""
        found = {gpu.address for gpu in gpus if not gpu.has_mdevs}
        found.update(vf.first_on_bus for vf in self.options.vf_types)
        found.update((intents or Intents(vgpus=last_seen.vgpus)).vgpus_by_card)
        found.update(seen.card for seen in last_seen.classes)
        found.update(g.address for g in gpus if pci.names_absent_vfs(self.found.nova, g))
        return found

    def _intents(self, unchecked: list[Unchecked]) -> Intents | None:
        try:
            return self.store.intents()
        except BadInput as error:
            unchecked.append(Unchecked("drains", str(error)))
            return None

    def _hostname(self, unchecked: list[Unchecked]) -> str:
        try:
            return self.libvirt.hostname()
        except Unavailable as error:
            unchecked.append(Unchecked("libvirt", str(error)))
            return socket.gethostname()

    def _tree(
        self,
        name: str,
        conf: ParsedNovaConf,
        detail: Callable[[], Detail],
        unchecked: list[Unchecked],
    ) -> Tree | None:
        if not conf.files:
            unchecked.append(Unchecked("Placement", "the host has no nova.conf yet."))
            return None
        if self.without_placement:
            unchecked.append(self.without_placement)
            return None
        try:
            self._root = self._root or _root_of(self.placement, conf, name)
            tree = self.placement.tree(
                self._root,
                detail,
                aggregates=self._aggregates,
                ram_ratio=conf.ram_ratio is None,
            )
            _require_own(tree, name)
            return tree
        except Unavailable as error:
            self._root = None  # Nova makes a new one if its service was deleted.
            unchecked.append(Unchecked("Placement", str(error)))
            return None

    def _guests(
        self, active: list[Vgpu], unchecked: list[Unchecked], *, with_qemu: bool
    ) -> _Guests:
        libvirt, known, self._unlisted = self.libvirt, self._unlisted, set()
        if all(entry.subject != "libvirt" for entry in unchecked):
            try:
                domains, listed = libvirt.domains(), libvirt.mdevs(active)
                missed = {mdev.uuid for mdev in active} - {m.uuid for m in listed if m.active}
                # It follows sysfs with a delay, so one that is new to us gets time to appear.
                self._unlisted = missed if missed <= known else libvirt.still_missed(missed)
                definitions = tuple(mdev for mdev in listed if mdev.defined)
                versions = libvirt.daemon_version(), libvirt.qemu_version() if with_qemu else None
                return _Guests(domains, definitions, libvirt.can_define(), *versions)
            except Unavailable as error:
                unchecked.append(Unchecked("libvirt", str(error)))
        return _Guests()

    def _being_removed(
        self, gpus: Sequence[Gpu], active: list[Vgpu], guests: _Guests, last_seen: LastSeen
    ) -> Iterator[Vgpu]:
        """They still hold their VFs and their slices, so they count as active."""
        kinds: dict[str, str | None] = {m.uuid: m.type for m in last_seen.mdevs}
        kinds.update((mdev.uuid, mdev.type) for mdev in guests.definitions)
        told = (guest for gpu in gpus if gpu.hardware for guest in gpu.hardware.guests)
        running = {guest.mdev: guest.type for guest in told if guest.mdev}
        in_use = {*running, *(uuid for d in guests.domains or () for uuid in d.live_mdevs)}
        for uuid in sorted(in_use - {mdev.uuid for mdev in active}):
            for vf in (vf.address for gpu in gpus if gpu.has_mdevs for vf in gpu.vfs):
                if self.systems.is_being_removed(uuid, vf):
                    kind = running.get(uuid) or kinds.get(uuid) or "unknown"
                    yield Vgpu(uuid, vf, kind, True, False, False)

    def _cards(self, gpus: list[Gpu], types: list[str], reuse: Iterable[Gpu]) -> tuple[Gpu, ...]:
        def shape(gpu: Gpu) -> object:
            return gpu.address, gpu.driver, gpu.has_mdevs, tuple(vf.address for vf in gpu.vfs)

        known = {shape(gpu): gpu for gpu in reuse}
        due = [
            gpu
            for gpu in gpus
            if gpu.driver == DRIVER
            and gpu.address not in self.options.exclude_addresses
            and (self.opens_cards_without_vfs or not gpu.awaits_vfs)
            and shape(gpu) not in known
        ]
        known.update((shape(g), g) for g in self._read_cards(due, types, self.options.gpu_timeout))
        return tuple(known.get(shape(gpu), gpu) for gpu in gpus)


def _log(host: Host, found: find_nova.LocatedNova) -> None:
    LOG.debug("Nova %s: %s, from %s", host.nova.release, host.nova.files, found.place.name)
    domains = "no answer" if host.domains is None else f"{len(host.domains)} domains"
    LOG.debug("libvirt at %s: %s", libvirt_link.shown(found.libvirt_uri), domains)
    for gpu in host.gpus:
        slices = [str(piece.place) for piece in gpu.hardware.slices] if gpu.hardware else None
        facts = (gpu.driver, len(gpu.vfs), slices, gpu.fault)
        LOG.debug("%s: driver %s, %d VFs, slices %s, fault %s", gpu.address, *facts)


def _root_of(placement: Placement, conf: ParsedNovaConf, name: str) -> str:
    return nova_compute.compute_id(conf.state_path, conf.files) or placement.find_root(name)


def own_tree(placement: Placement, conf: ParsedNovaConf, name: str) -> Tree:
    tree = placement.tree(_root_of(placement, conf, name))
    _require_own(tree, name)
    return tree


def _require_own(tree: Tree, name: str) -> None:
    """Safety rule 5. Whether libvirt's name has a domain can depend on DNS."""
    shorter, longer = sorted((f"{tree.root_name.lower()}.", f"{name.lower()}."), key=len)
    if not longer.startswith(shorter):
        raise Unavailable(
            f"Nova's compute_id file names the provider of {tree.root_name}, but this is {name}. "
            "Correct the file or the host's name."
        )


def _memory(
    systems: HostSystems,
    conf: ParsedNovaConf,
    tree: Tree | None,
    domains: tuple[Domain, ...] | None,
) -> Memory:
    total, own = systems.memory(None if domains is None else sum(d.running for d in domains))
    # Unless nova.conf sets the ratio, Nova leaves the one in Placement as it is.
    ratio = conf.ram_ratio or (tree.ram_ratio if tree else None)
    return Memory(total, own, conf.reserved_mib, ratio)


def _merge(active: list[Vgpu], definitions: Iterable[Vgpu]) -> tuple[Vgpu, ...]:
    """sysfs says what is active, since libvirt follows it with a delay."""
    merged = {(mdev.uuid, mdev.vf): replace(mdev, active=False) for mdev in definitions}
    for mdev in active:
        stored = merged.get((mdev.uuid, mdev.vf))
        merged[mdev.uuid, mdev.vf] = (
            replace(stored, type=mdev.type, active=True) if stored else mdev
        )
    return tuple(sorted(merged.values(), key=lambda mdev: (mdev.vf or "", mdev.uuid)))
