"""Traits and aggregates."""

from dataclasses import dataclass

OUR_PREFIX = "CUSTOM_NOVA_MIG_"
VERIFIED = f"{OUR_PREFIX}VERIFIED"
HELD = f"{OUR_PREFIX}HELD"  # Each trait that begins so is that of a hold for a project.


@dataclass(frozen=True)
class Labels:
    traits: frozenset[str] = frozenset()
    aggregates: frozenset[str] = frozenset()

    def __or__(self, other: "Labels") -> "Labels":
        return Labels(self.traits | other.traits, self.aggregates | other.aggregates)

    def __sub__(self, other: "Labels") -> "Labels":
        return Labels(self.traits - other.traits, self.aggregates - other.aggregates)

    def __and__(self, other: "Labels") -> "Labels":
        return self - (self - other)

    def __le__(self, other: "Labels") -> bool:
        return not self - other

    def __len__(self) -> int:
        return len(self.traits) + len(self.aggregates)

    def __str__(self) -> str:
        return ", ".join([*sorted(self.traits), *sorted(self.aggregates)])


NO_LABELS = Labels()
