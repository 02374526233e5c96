"""What the driver says of a card's health, and of the guests on it."""

from dataclasses import dataclass

# NVML's errors that tell of the card, and those that tell only of the library.
GPU_IS_LOST, RESET_REQUIRED = 15, 16
LIBRARY_NOT_FOUND, VERSION_MISMATCH = 12, 18

LICENCES = {1: "starting", 2: "grace", 3: "throttled", 4: "unlicensed", 5: "licensed"}


@dataclass(frozen=True)
class Health:
    """Each is None where the driver does not tell."""

    recovery_action: int | None = None  # From R565 on. With 0, nothing needs to be done.
    rows_pending: bool | None = None  # Faulty memory waits for a reset to be mapped out.
    rows_failed: bool | None = None  # That has failed at some time.


@dataclass(frozen=True)
class Guest:
    """One running vGPU, as its guest's driver has announced itself."""

    mdev: str | None
    vm: str | None  # The UUID of its domain.
    type: str | None
    driver: str | None  # None until one has loaded.
    licence_state: int | None

    @property
    def licence(self) -> str | None:
        return LICENCES.get(self.licence_state or 0)


@dataclass(frozen=True)
class Xids:
    """By card, the driver's errors since it was last set up. It is a stored format."""

    by_card: tuple[tuple[str, tuple[int, ...]], ...] = ()
