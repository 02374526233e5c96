"""Where slices can sit, and the layouts that are declared."""

from dataclasses import dataclass
from functools import cached_property

MAX_MEMORY_UNITS = 64  # The largest card has 12.


@dataclass(frozen=True, order=True)
class SlicePosition:
    """A slice by its profile and position, whether or not it exists."""

    profile_id: int
    profile: str
    start: int
    size: int

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.start + self.size <= MAX_MEMORY_UNITS:
            raise ValueError(f"no card has a slice at {self.start}:{self.size}")

    @property
    def mask(self) -> int:
        return ((1 << self.size) - 1) << self.start

    @property
    def fields(self) -> dict[str, str | int]:
        """As reports give it."""
        return {"profile": self.profile, "start": self.start, "size": self.size}

    def __str__(self) -> str:
        return f"{self.profile}@{self.start}"


Layout = frozenset[SlicePosition]


@dataclass(frozen=True)
class Profile:
    id: int
    name: str
    compute_units: int
    max_count: int
    size: int
    starts: tuple[int, ...]

    def __post_init__(self) -> None:
        if len(self.places) > MAX_MEMORY_UNITS:
            raise ValueError(f"no profile has {len(self.places)} placements")

    @cached_property
    def places(self) -> tuple[SlicePosition, ...]:
        return tuple(SlicePosition(self.id, self.name, start, self.size) for start in self.starts)


@dataclass(frozen=True)
class Declared:
    """A layout for the cards that match. An empty condition matches all."""

    source: str
    slices: tuple[tuple[str, int], ...] | None  # None leaves the card alone.
    names: tuple[str, ...] = ()  # Addresses, and patterns of models.
    indexes: tuple[int, ...] = ()
    devices: tuple[tuple[int, int | None], ...] = ()  # PCI IDs, each with any subsystem.


@dataclass(frozen=True)
class ClassRule:
    model: str
    profile: str
    resource_class: str  # {profile} stands for the like of 1G_5GB.
