"""The scenario format: a host in YAML."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal
from uuid import UUID

import msgspec

from nova_mig.errors import BadInput
from nova_mig.lab import paths
from nova_mig.lab.cards import products
from nova_mig.lab.gpu import Card, Machine, NoRoom
from nova_mig.model.address import PciAddress
from nova_mig.systems.formats import codec, yaml_file

MAX_CARDS = 32
PROJECT = UUID("1ab00000-0000-4000-8000-000000000000")

_Class = Annotated[str, msgspec.Meta(pattern=r"^[A-Z0-9_]{1,255}$")]
_Trait = Annotated[str, msgspec.Meta(pattern=r"^CUSTOM_[A-Z0-9_]{1,248}$")]
_Quirk = Literal[
    "guest-starts",
    "guest-stops",
    "libvirt-misses",
    "no-iommu",
    "display-mode",
    "r550",
    "rows-pending",
    "newer-library",
    "no-vfio-dev",
    "r470",
    "refuses-sms",
    "sriov-does-nothing",
    "sriov-too-early",
    "sriov-unbinds",
]


class _Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class GpuSpec(_Strict, frozen=True):
    card: str
    address: PciAddress
    slices: tuple[str, ...] = ()
    vfs: bool = True
    mig: bool = True
    driver: Literal["nvidia", "vfio", "none"] = "nvidia"
    fault: Literal["hang", "jam", "lost"] | None = None
    quirks: tuple[_Quirk, ...] = ()
    undersized: tuple[int, ...] = ()
    vf_driver: Literal["vfio-pci", "nvidia"] = "vfio-pci"
    refuses: tuple[str, ...] = ()
    needs_reset: bool = False
    mixed_sizes: bool = False
    mdevs: bool = True
    vgpus: dict[PciAddress, str] = {}


class MdevSpec(_Strict, frozen=True):
    uuid: UUID
    vf: PciAddress
    type: str
    defined: bool = False
    active: bool = True
    backed: bool = True
    holds: int | None = None


class ProviderSpec(_Strict, frozen=True):
    resource_class: _Class = msgspec.field(name="class")
    total: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] = 1
    reserved: Annotated[int, msgspec.Meta(ge=0)] = 0
    vfs: tuple[PciAddress, ...] = ()
    card: PciAddress | None = None
    name: str | None = None
    traits: tuple[_Trait, ...] = ()
    aggregates: tuple[UUID, ...] = ()

    def names(self, host: str) -> dict[PciAddress, str]:
        """As Nova names the providers of mdev parents, and that of a card's PCI devices."""
        cards = {self.card: f"{host}_{self.card.upper()}"} if self.card else {}
        return {**cards, **{vf: f"{host}_{vf.libvirt_name}" for vf in self.vfs}}


class ServerSpec(_Strict, frozen=True):
    uuid: UUID
    state: Literal["running", "stopped", "building"]
    mdevs: tuple[UUID, ...] = ()
    devices: tuple[PciAddress, ...] = ()
    holds: tuple[PciAddress, ...] = ()
    flavor: str = "lab.mig"
    project: UUID = PROJECT


_HostName = Annotated[str, msgspec.Meta(min_length=1, max_length=160)]


class OtherHost(_Strict, frozen=True):
    """It exists only in Placement, unless it has cards in a cloud."""

    host: _HostName
    gpus: tuple[GpuSpec, ...] = ()
    nova_conf: str = ""
    nova_mig_conf: str | None = None
    mdevs: tuple[MdevSpec, ...] = ()
    providers: tuple[ProviderSpec, ...] = ()
    servers: tuple[ServerSpec, ...] = ()


class MemorySpec(_Strict, frozen=True):
    total_mib: Annotated[int, msgspec.Meta(ge=1024, le=2**30)] = 1 << 20
    used_mib: Annotated[int, msgspec.Meta(ge=0, le=2**30)] = 4096


class Scenario(_Strict, frozen=True):
    host: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
    gpus: Annotated[tuple[GpuSpec, ...], msgspec.Meta(max_length=MAX_CARDS)] = ()
    nova_conf: str = ""
    nova_release: Annotated[int, msgspec.Meta(ge=1, le=999)] | None = 34
    nova_compute: bool = False
    nova_mig_conf: str | None = None
    libvirt: Literal["installed", "modular", "6.0"] = "installed"
    nvml: bool = True
    others: tuple[OtherHost, ...] = ()
    memory: MemorySpec = MemorySpec()
    database: Literal["sqlite", "mysql"] = "sqlite"
    keystone: Literal["password", "application_credential"] | None = None
    mdevs: tuple[MdevSpec, ...] = ()
    providers: tuple[ProviderSpec, ...] = ()
    servers: tuple[ServerSpec, ...] = ()
    cloud: bool = False

    @property
    def further_hosts(self) -> list[Scenario]:
        """The other real compute hosts, each as a scenario of its own."""
        own = ("host", "gpus", "nova_conf", "nova_mig_conf", "mdevs")
        return [
            codec.convert({"cloud": True, **{key: plain[key] for key in own}}, Scenario)
            for plain in map(codec.to_plain, self.others)
            if plain["gpus"]
        ]


def current() -> Scenario:
    """That of the host on which this runs."""
    paths.require_lab()
    return codec.decode(paths.SCENARIO.read_bytes(), Scenario)


def load(path: str) -> Scenario:
    try:
        return from_document(yaml_file.load(path))
    except (ValueError, msgspec.ValidationError) as error:
        cause = " ".join(str(error).split())
        raise BadInput(f"{path}: {cause}. See the scenario format in the manual.") from None


def from_document(document: Any) -> Scenario:
    if isinstance(document, dict):
        # A key with nothing after it is an empty list, except that no release means unknown.
        document = {
            key: value
            for key, value in document.items()
            if key not in ("about", "run", "expect")
            and (value is not None or key == "nova_release")
        }
    scenario = codec.convert(document, Scenario)
    machine = build_machine(scenario)
    _check_holds(scenario.providers, scenario.servers)
    for other in scenario.others:
        _check_holds(other.providers, other.servers)
    _check_running(scenario, machine)
    if scenario.libvirt == "6.0" and any(mdev.defined for mdev in scenario.mdevs):
        raise ValueError("libvirt 6.0 knows no definitions")
    _check_cloud(scenario)
    return scenario


def _check_cloud(scenario: Scenario) -> None:
    real = [other for other in scenario.others if other.gpus]
    if any(o.nova_conf or o.nova_mig_conf or o.mdevs for o in scenario.others if not o.gpus):
        raise ValueError("another host has files or mdevs only if it has gpus")
    if real and not scenario.cloud:
        raise ValueError("another host can have gpus only with cloud: true")
    if not scenario.cloud:
        return
    if scenario.servers or any(other.servers for other in real):
        raise ValueError("a real Nova knows only the servers that it built, so leave out servers")
    if scenario.libvirt != "installed" or scenario.keystone == "application_credential":
        raise ValueError("a cloud has the installed libvirt, and Keystone with passwords")
    for host in scenario.further_hosts:
        build_machine(host)


def build_machine(scenario: Scenario) -> Machine:
    """The cards with their slices and active mdevs. Faults start once the lab is up."""
    if len({spec.address.first_on_bus for spec in scenario.gpus}) < len(scenario.gpus):
        raise ValueError("two cards share a PCI bus")
    machine = Machine([_build_card(spec) for spec in scenario.gpus])
    for mdev in scenario.mdevs:
        if not (mdev.active or mdev.defined):
            raise ValueError(f"mdev {mdev.uuid} is neither active nor defined")
        if mdev.active:
            backed = mdev.backed and mdev.holds is None
            _add_vgpu(machine, mdev.vf, mdev.type, str(mdev.uuid), backed)
        if mdev.active and mdev.holds is not None:
            vgpu = machine.vgpus[str(mdev.uuid)]
            ids = {instance.start: instance.id for instance in vgpu.card.instances}
            if mdev.holds not in ids:
                raise ValueError(f"mdev {mdev.uuid}: no slice starts at {mdev.holds}")
            vgpu.instance_id = ids[mdev.holds]
    for spec in scenario.gpus:
        for vf, kind in spec.vgpus.items():
            _add_vgpu(machine, vf, kind, vf, True)
    return machine


def _add_vgpu(machine: Machine, vf: PciAddress, kind: str, name: str, backed: bool) -> None:
    what = f"vGPU {vf}" if name == vf else f"mdev {name}"
    try:
        card = machine.create(vf, kind.strip().lower(), name, backed=backed).card
    except OSError as error:
        raise ValueError(f"{what}: {error.strerror}") from None
    if card.mdevs == (name == vf):
        raise ValueError(f"{what}: a card has vgpus if it says mdevs: false, and otherwise mdevs")


def _build_card(spec: GpuSpec) -> Card:
    product = products().get(spec.card.strip().lower())
    if product is None:
        raise ValueError(f"unknown card {spec.card!r}; the lab has {', '.join(products())}")
    if spec.address != spec.address.first_on_bus:
        raise ValueError(f"a card's address ends in 00.0, but {spec.address} does not")
    driver = {"nvidia": "nvidia", "vfio": "vfio-pci", "none": None}[spec.driver]
    card = Card(
        product,
        spec.address,
        vfs=spec.vfs and "display-mode" not in spec.quirks,
        mig=spec.mig,
        driver=driver,
    )
    profiles = {profile.name: profile for profile in product.profiles}
    for text in spec.slices:
        match = re.fullmatch(r"\s*(\S+?)\s*@\s*(\d+)\s*", text.lower())
        if not match or match[1] not in profiles:
            raise ValueError(f"{text!r} is not PROFILE@START with one of {list(profiles)}")
        try:
            instance = card.add_instance(profiles[match[1]], int(match[2]))
        except NoRoom:
            raise ValueError(f"slice {text} does not fit on {spec.address}") from None
        choose = min if instance.start in spec.undersized else max
        instance.sms = choose(instance.possible_sms)
    card.quirks, card.vf_driver = list(spec.quirks), spec.vf_driver
    card.refuses, card.needs_reset = spec.refuses, spec.needs_reset
    card.mdevs, card.mixed_sizes = spec.mdevs or not product.vf_count, spec.mixed_sizes
    return card


def _check_holds(providers: tuple[ProviderSpec, ...], servers: tuple[ServerSpec, ...]) -> None:
    offered = [vf for provider in providers for vf in provider.names("")]
    if len(set(offered)) < len(offered):
        raise ValueError("a VF has two providers")
    for server in servers:
        for vf in set(server.holds) - set(offered):
            raise ValueError(f"server {server.uuid} holds {vf}, which has no provider")


def _check_running(scenario: Scenario, machine: Machine) -> None:
    for server in scenario.servers:
        for name in (*server.mdevs, *server.devices) if server.state == "running" else ():
            vgpu = machine.vgpus.get(str(name))
            if vgpu is None or vgpu.open or not vgpu.can_start:
                raise ValueError(f"server {server.uuid} cannot run: {name} is not usable")
            vgpu.open = True
