"""nova-compute: what its files say, and what it makes of them."""

from dataclasses import dataclass, field

from nova_mig.model.address import PciAddress
from nova_mig.model.pci import Pci
from nova_mig.model.provider_config import ProviderEntry

UNITS_CLASS = "CUSTOM_GPU_COMPUTE_UNITS"  # On the root, by provider.yaml: one quota for all sizes.
DEFAULT_CLASS = "VGPU"
DEFAULT_REFRESH = 300
OLDEST_RELEASE = 25


@dataclass(frozen=True)
class Source:
    """Where an option is written. The value as it stands stays out: it might be a stray secret."""

    section: str
    key: str
    file: str
    line: int  # 0 for a variable of nova-compute's environment.
    meant: str | None = None  # The value, tidied, if it holds only types, addresses or the like.
    swallowed: bool = False  # It is indented, and so is part of the value above it.

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True)
class Mistake:
    """Something in a file that nova-compute stops at, whatever its release."""

    where: str
    cause: str
    fix: str


@dataclass(frozen=True)
class TypeGroup:
    """An item of enabled_mdev_types, with its [mdev_*] group as oslo.config reads it."""

    type: str
    addresses: tuple[str, ...]
    resource_class: str
    max_instances: int | None
    rejected: tuple[str, ...]  # Options that raise on first use.


@dataclass(frozen=True)
class GpuSettings:
    groups: tuple[TypeGroup, ...]
    sources: tuple[Source, ...]
    virtual_parents: tuple[str, ...]  # Listed addresses found under /sys/devices/virtual.
    refresh: int  # Seconds that Nova caches providers; 0 is for ever.
    pci: Pci | None = None  # None in a record that did not keep it.
    mistakes: tuple[Mistake, ...] = ()
    post_copy: bool | None = field(default=None, compare=False)  # For live migrations.


@dataclass(frozen=True)
class StartRecord:
    """What a nova-compute started with, since it cannot be asked. It is a stored format."""

    process: str = ""
    config: GpuSettings | None = None


@dataclass(frozen=True)
class ProviderFiles:
    folder: str = ""  # As nova.conf names it. Empty in a snapshot that did not keep them.
    entries: tuple[ProviderEntry, ...] = ()
    mistakes: tuple[Mistake, ...] = ()
    ignored: tuple[str, ...] = ()  # Files there whose name ends in .yml.


@dataclass(frozen=True)
class NovaCompute:
    files: tuple[str, ...]
    config: GpuSettings
    detected_release: int | None
    configured_release: int | None
    started_at: float | None  # At the earliest. None when no nova-compute is to be seen.
    started_with: GpuSettings | None  # None when that is not known.
    starting: bool = False  # It may be listing the mdevs, and would stop if one changed.
    clock_advanced_at: float | None = None  # Earlier times seem longer ago than they are.
    provider_files: ProviderFiles = ProviderFiles()
    remembered_release: int | None = None

    @property
    def release(self) -> int | None:
        return self.detected_release or self.configured_release or self.remembered_release

    @property
    def permits_post_copy(self) -> bool:
        then = self.started_with.post_copy if self.started_with else None
        return bool(self.config.post_copy if then is None else then)


@dataclass(frozen=True)
class Remembered:
    """What only a running container shows, as of the last good pass. It is a stored format."""

    release: int | None = None
    certificates: str = ""  # Of the authorities that nova-compute trusts, as PEM.


@dataclass(frozen=True)
class Mapping:
    """The type and class that Nova gives each VF. Addresses match as exact strings."""

    listed: dict[str, tuple[str, str]]
    default_type: str | None
    caps: dict[str, int]

    def type_of(self, vf: PciAddress) -> str | None:
        return self.listed[vf][0] if vf in self.listed else self.default_type

    def class_of(self, vf: PciAddress) -> str:
        return self.listed[vf][1] if vf in self.listed else DEFAULT_CLASS

    @property
    def types(self) -> set[str]:
        named = {kind for kind, _ in self.listed.values()}
        return named | {self.default_type} if self.default_type else named
