"""The cards that the lab can simulate."""

import functools
from importlib import resources

import msgspec

_DOUBLE_MEMORY_ID = 15


class Profile(msgspec.Struct, frozen=True, array_like=True):
    name: str
    id: int
    max_count: int
    size: int
    starts: tuple[int, ...]
    memory_mib: int

    @property
    def compute_units(self) -> int:
        return int(self.name.partition("g")[0])

    @property
    def has_double_memory(self) -> bool:
        """1g.10gb on an A100, and its kin."""
        return self.id == _DOUBLE_MEMORY_ID


class VgpuType(msgspec.Struct, frozen=True, array_like=True):
    id: str
    name: str
    profile_id: int | None
    framebuffer_gb: int
    max_instances: int


class Product(msgspec.Struct, frozen=True):
    name: str
    device_id: str
    vf_count: int
    first_vf: int
    profiles: tuple[Profile, ...]
    types: tuple[VgpuType, ...]
    vendor_id: str = "10de"
    sms: tuple[int, int] = (14, 14)
    claimed_vfs: int = 0  # A T4 shows sriov_totalvfs, and never gets a VF.


class _Catalogue(msgspec.Struct):
    cards: dict[str, Product]


# Made up: any card that is an mdev parent, and not NVIDIA's.
_OTHER = Product("Other", "0001", 0, 0, (), (VgpuType("other-1", "Other 1", None, 1, 4),), "8086")


@functools.cache
def products() -> dict[str, Product]:
    text = resources.files("nova_mig.lab").joinpath("cards.json").read_bytes()
    return {**msgspec.json.decode(text, type=_Catalogue).cards, "other-vendor": _OTHER}
