"""Everything that one observation saw."""

from dataclasses import dataclass, field
from functools import cached_property

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu, Vgpu
from nova_mig.model.intents import CardVgpus, Intents, VfTypes
from nova_mig.model.last_seen import LastSeen
from nova_mig.model.memory import Memory
from nova_mig.model.nova import NovaCompute
from nova_mig.model.placement import Tree

MAX_CARDS = 64
_YEAR_3000 = 32503680000


def dotted(version: int, parts: int = 3) -> str:
    """libvirt's or QEMU's version, from the number that libvirt gives for it."""
    numbers = version // 1_000_000, version // 1000 % 1000, version % 1000
    return ".".join(map(str, numbers[:parts]))


def mdev_daemon(modular: bool) -> str:
    """The one of libvirt's daemons that lists mdevs."""
    return "virtnodedevd" if modular else "libvirtd"


@dataclass(frozen=True)
class Domain:
    """A libvirt domain. Nova gives it the UUID of its server."""

    uuid: str
    name: str
    running: bool
    arriving: bool  # Paused while it starts or migrates in.
    mdevs: tuple[str, ...]  # In its live or its persistent XML.
    live_mdevs: tuple[str, ...]
    project: str | None = None  # Its UUID. Nova writes this and the flavor into the XML.
    flavor: str | None = None
    devices: tuple[PciAddress, ...] = ()  # Passed through over PCI.
    live_devices: tuple[PciAddress, ...] = ()


@dataclass(frozen=True)
class Unchecked:
    subject: str
    reason: str


@dataclass(frozen=True)
class Host:
    name: str
    observed_at: float
    nova: NovaCompute
    gpus: tuple[Gpu, ...]
    other_parents: tuple[PciAddress, ...]  # Other vendors' mdev parents.
    mdevs: tuple[Vgpu, ...]
    domains: tuple[Domain, ...] | None  # None when libvirt could not be read.
    can_define: bool  # libvirt is new enough for definitions with autostart.
    tree: Tree | None  # None when Placement could not be read.
    excluded: tuple[PciAddress, ...]
    unchecked: tuple[Unchecked, ...]
    memory: Memory | None = None
    last_seen: LastSeen = field(default_factory=LastSeen)
    intents: Intents | None = field(default_factory=Intents)  # None when they could not be read.
    vf_types: dict[PciAddress, str] = field(default_factory=dict)  # From nova-mig.conf.
    managers: tuple[str, ...] = ()  # Other tools' enabled units.
    slicing: bool = False  # Our options have us make slices.
    unlisted: tuple[str, ...] = ()  # Active mdevs that libvirt, and so Nova, does not see.
    libvirt_version: int | None = None  # The daemon's, as 9000000 for 9.0.
    half_made: tuple[PciAddress, ...] = ()  # Cards whose slices a boot has not finished.
    qemu_version: int | None = None  # As libvirt's. Read only where live migration is judged.
    placement_release: int | None = None  # From nova-mig.conf. Its API does not tell.
    agents_labels: tuple[str, ...] = ()  # Traits and aggregates that nova-mig.conf gives a type.
    modular_libvirt: bool = False  # Looked for only while an mdev is unlisted.
    manager_runs: bool | None = None  # NVIDIA's vGPU manager. None if that could not be seen.
    removing: tuple[str, ...] = ()  # Mdevs that the kernel takes away once their guests let go.

    def __post_init__(self) -> None:
        if None in (self.domains, self.tree, self.intents) and not self.unchecked:
            raise ValueError("domains, tree or intents is missing, and unchecked does not say why")
        retired = self.tree.retired if self.tree else ()
        times = [self.observed_at, *(provider.retired_at for provider in retired)]
        if not all(0 <= moment < _YEAR_3000 for moment in times):
            raise ValueError("a time is out of range")

    @cached_property
    def _owners(self) -> dict[PciAddress, PciAddress]:
        return {vf.address: gpu.address for gpu in reversed(self.gpus) for vf in gpu.vfs}

    def card_of(self, vf: PciAddress) -> PciAddress:
        """The address of its card, whether or not the VF exists."""
        return self._owners.get(vf) or vf.first_on_bus

    def listed_on(self, card: PciAddress) -> VfTypes:
        return tuple(sorted(item for item in self.vf_types.items() if item[0].first_on_bus == card))

    @cached_property
    def vgpus_by_card(self) -> dict[PciAddress, CardVgpus]:
        """Those that layouts have given, from their copy if the intents cannot be read."""
        return (self.intents or Intents(vgpus=self.last_seen.vgpus)).vgpus_by_card

    @cached_property
    def recorded_vgpus(self) -> dict[PciAddress, CardVgpus]:
        """The records that count: their cards have no mdevs, and no newer list in nova-mig.conf."""
        known = {provider.vf for provider in self.tree.cards} if self.tree else set()
        known.update(gpu.address for gpu in self.gpus if gpu.vfio or not gpu.vfs)
        return {
            card: record
            for card, record in self.vgpus_by_card.items()
            if card in known and self.listed_on(card) in ((), record.listed)
        }

    @cached_property
    def wanted_types(self) -> dict[PciAddress, str]:
        """Without mdevs, the type that we keep on each VF."""
        records = self.recorded_vgpus
        listed = {vf: kind for vf, kind in self.vf_types.items() if vf.first_on_bus not in records}
        return {**listed, **{vf: kind for record in records.values() for vf, kind in record.types}}
