"""What Nova's provider.yaml files add to providers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ProviderEntry:
    identity: str  # A provider's name or UUID, or $COMPUTE_NODE.
    traits: tuple[str, ...]
    classes: tuple[str, ...]  # Of further inventories.
    file: str
