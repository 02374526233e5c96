"""What nova.conf's [pci] section passes through."""

import re
from dataclasses import dataclass, field

LIVE_MIGRATABLE = "HW_PCI_LIVE_MIGRATABLE"


@dataclass(frozen=True)
class DeviceSpec:
    """One entry of device_spec. An ID of None matches any."""

    vendor_id: int | None
    product_id: int | None
    address: tuple[str, str, str, str]  # Domain, bus, slot and function, as regular expressions.
    single: bool  # It names one address, which for a card takes in its VFs.
    managed: bool
    resource_class: str | None
    traits: tuple[str, ...]
    old_name: bool  # It is written as passthrough_whitelist.
    where: str = field(compare=False)
    live_migratable: bool | None = field(default=None, compare=False)  # None without the tag.
    one_time_use: bool | None = field(default=None, compare=False)
    remote_managed: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        try:
            for part in self.address:
                re.compile(part)
        except (re.error, OverflowError) as error:
            raise ValueError(f"its address is no regular expression ({error})") from None


@dataclass(frozen=True)
class Alias:
    """The name by which a flavor asks for a device."""

    name: str
    resource_class: str | None  # None if it has neither a class nor both IDs.
    traits: tuple[str, ...] = ()
    numa_policy: str | None = None
    live_migratable: bool | None = None
    device_type: str | None = None
    ids: tuple[int | None, int | None] = (None, None)  # Of the vendor and of the product.
    where: str = field(default="", compare=False)

    @property
    def takes_vfs(self) -> bool:
        return self.device_type in (None, "type-VF")


@dataclass(frozen=True)
class AliasFault:
    where: str
    cause: str
    fix: str


@dataclass(frozen=True)
class Pci:
    specs: tuple[DeviceSpec, ...] = ()
    reported: bool = False  # report_in_placement
    # The lines that name a network card so, and that repeat an alias under pci_in_placement.
    by_devname: tuple[str, ...] = field(default=(), compare=False)
    repeated_aliases: tuple[str, ...] = field(default=(), compare=False)
    aliases: tuple[Alias, ...] = field(default=(), compare=False)
    alias_faults: tuple[AliasFault, ...] = field(default=(), compare=False)
    # The scheduler's options, where this host's files have them.
    in_placement: bool = field(default=False, compare=False)
    lacks_filter: str = field(default="", compare=False)  # The line of enabled_filters that does.
