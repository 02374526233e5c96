"""How the wall clock has stood against the time since boot. Its fields are a stored format."""

import itertools
from dataclasses import dataclass


@dataclass(frozen=True)
class Setting:
    noticed_at: float  # Seconds since boot. The clock was set so at some time before this.
    offset: float  # The wall clock less the time since boot.


@dataclass(frozen=True)
class Clock:
    settings: tuple[Setting, ...] = ()  # Oldest first.

    def earliest(self, moment: float) -> float:
        """The lowest time that the wall clock can have shown at that moment or since.

        So a file with an earlier time than this was written before the moment.
        """
        before = [setting for setting in self.settings if setting.noticed_at <= moment]
        since = [setting for setting in self.settings if setting.noticed_at > moment]
        return moment + min(setting.offset for setting in [*before[-1:], *since])

    @property
    def advanced_at(self) -> float | None:
        """When it was last seen to have been set forward, by the clock as it now stands."""
        for earlier, later in reversed(list(itertools.pairwise(self.settings))):
            if later.offset > earlier.offset:
                return later.noticed_at + self.settings[-1].offset
        return None


@dataclass(frozen=True)
class Waiting:
    """A nova-compute that had not yet loaded libvirt, as when it waits for nova-conductor."""

    process: str = ""
    seen_at: float = 0  # Seconds since boot.
