"""A compute host in memory: what is true of it, whatever nova-mig believes."""

import copy
from dataclasses import dataclass, field

from nova_mig.lab import scenario
from nova_mig.lab.gpu import Card
from nova_mig.model.address import PciAddress
from nova_mig.model.nova import TypeGroup
from tests.life.arithmetic import Reading
from tests.life.placement import Placement
from tests.support import scenarios as s

BORN = 1_800_000_000.0


@dataclass
class NovaConf:
    types: dict = field(default_factory=dict)  # Each enabled type, with its VFs.
    classes: dict = field(default_factory=dict)  # By type.
    caps: dict = field(default_factory=dict)
    passed: dict = field(default_factory=dict)  # The class of each VF in device_spec.
    reported: bool = True  # report_in_placement
    refresh: int = 300
    tags: dict = field(default_factory=dict)  # Of each line of device_spec.

    @property
    def groups(self):
        return [
            TypeGroup(kind, tuple(vfs), self.classes.get(kind, "VGPU"), self.caps.get(kind), ())
            for kind, vfs in self.types.items()
        ]

    @property
    def text(self):
        text = f"[compute]\nresource_provider_association_refresh = {self.refresh}\n"
        if self.types:
            text += s.conf(self.types, self.caps, self.classes)
        if self.passed:
            text += f"[pci]\nreport_in_placement = {self.reported}\n"
            text += "".join(
                s.device_spec([vf], name, **self.tags) for vf, name in self.passed.items()
            )
        return text


@dataclass
class OurConf:
    options: dict = field(default_factory=dict)
    vf_types: dict = field(default_factory=dict)  # Each type, with its VFs.
    layouts: dict = field(default_factory=dict)  # By card.

    def text(self, **more):
        lines = ["[DEFAULT]", *(f"{k} = {v}" for k, v in {**self.options, **more}.items())]
        for number, (card, slices) in enumerate(self.layouts.items()):
            lines += [f"[layout_{number}]", f"gpus = {card}", f"slices = {slices}"]
        return "\n".join(lines) + "\n" + s.vf_types(self.vf_types)


@dataclass(frozen=True)
class Birth:
    """A host as it is installed, before nova-compute or nova-mig has run."""

    release: int
    gpus: list  # As in a scenario.
    nova: NovaConf
    ours: OurConf
    cyborg: str | None = None  # The card for which Cyborg has a provider.


@dataclass
class Server:
    number: int
    card: Card
    parent: PciAddress
    type: str | None  # The one that it has, or that its class promises.
    sound: bool  # When it was claimed, there was room for it.
    vgpu: str | None = None  # What its domain names. Without one it has only an allocation.
    running: bool = False
    leaving: bool = False  # It has migrated, and its migration holds the allocation.
    recorded: bool = False  # nova-mig has seen its vGPU, and still has its files.

    @property
    def uuid(self):
        return s.server_id(self.number)

    @property
    def consumer(self):
        return f"e{self.uuid[1:]}" if self.leaving else self.uuid

    @property
    def stranded(self):
        """Its card has a new address."""
        return self.parent.first_on_bus != self.card.address


@dataclass
class Clock:
    now: float = BORN


class Host:
    def __init__(self, birth, name=s.HOST, placement=None, clock=None):
        """The hosts of a cloud share the last two."""
        self.name, self.release, self._clock = name, birth.release, clock or Clock()
        self.nova_conf, self.our_conf = copy.deepcopy((birth.nova, birth.ours))
        document = {"host": name, "gpus": birth.gpus}
        self.machine = scenario.build_machine(scenario.from_document(document))
        self.definitions = {}  # By UUID and parent: the type, and whether it has autostart.
        self.servers = {}
        self.promises = {  # Without mdevs, the type that flavors expect of each class.
            birth.nova.passed[vf]: kind for kind, vfs in birth.ours.vf_types.items() for vf in vfs
        }
        self.down = set()  # placement, libvirt, disk.
        self.manager_runs, self.driver = True, None
        self.versions = 9_000_000, 8_001_000  # Of libvirt and QEMU.
        self.placement = placement or Placement()
        self.root = self.placement.add(name)
        self.root.set_inventories({"VCPU": {"total": 256}, "MEMORY_MB": {"total": 1 << 20}})
        if birth.cyborg:
            theirs = self.placement.add(f"{self.name}_{birth.cyborg}", self.root.uuid)
            theirs.set_inventories({"PGPU": {"total": 1}})
            theirs.traits = {"OWNER_CYBORG"}

    @property
    def now(self):
        return self._clock.now

    @now.setter
    def now(self, value):
        self._clock.now = value

    def card(self, address):
        """That of any address on its bus."""
        first = PciAddress(address).first_on_bus
        return next((card for card in self.machine.cards if card.address == first), None)

    def card_behind(self, provider):
        """That for which, or for one of whose VFs, Nova has made the provider."""
        bus = provider.name.lower().removeprefix(f"{self.name}_").removeprefix("pci_")[:7]
        found = (card for card in self.machine.cards if card.address[:7] == bus.replace("_", ":"))
        return next(found, None)

    def provider_name(self, parent):
        card = self.card(parent)
        if card is None or card.mdevs:
            return f"{self.name}_{PciAddress(parent).libvirt_name}"
        return f"{self.name}_{card.address.upper()}"

    def provider(self, parent):
        """Nova's, through which a server gets the parent."""
        found = self.placement.named(self.provider_name(parent))
        return found if found and "OWNER_CYBORG" not in found.traits else None

    def mapped(self, parent):
        """Its type in nova.conf, whether or not Nova runs with that."""
        return Reading(self.nova_conf.groups, self.release).of(parent)[0]

    def vgpus_on(self, parent):
        return [vgpu for vgpu in self.machine.vgpus.values() if vgpu.parent == parent]

    @property
    def named(self):
        return {server.vgpu for server in self.servers.values() if server.vgpu}

    def can_start(self, server):
        vgpu = self.machine.vgpus.get(server.vgpu)
        return vgpu is not None and vgpu.can_start and vgpu.type.id == server.type

    def takes_guests(self, card):
        lacks_iommu = "no-iommu" in card.quirks and card.product.vf_count
        return self.manager_runs and not (card.is_sick or lacks_iommu)

    def undefine(self, uuid):
        """mdevctl does that on every parent."""
        self.definitions = {key: held for key, held in self.definitions.items() if key[0] != uuid}


def type_of(card, name):
    return next((kind for kind in card.product.types if kind.id == name), None)


def layout_of(card):
    return sorted((instance.profile.name, instance.start) for instance in card.instances)


def make_slice(card, name, start):
    profile = next(profile for profile in card.product.profiles if profile.name == name)
    card.add_instance(profile, start).fill()
