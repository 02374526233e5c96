"""Our files under state_dir. Whoever writes the intents or the record holds the host's lock."""

import contextlib
import logging
import os
from pathlib import Path
from typing import TypeVar

from nova_mig.errors import BadInput, Error
from nova_mig.model.intents import Intents
from nova_mig.model.last_seen import LastSeen
from nova_mig.model.nova import Remembered
from nova_mig.systems.storage import stored

LOG = logging.getLogger(__name__)
T = TypeVar("T")
_FIX = "Make state_dir writable, and see that it has room."


class StateStore:
    def __init__(self, folder: str) -> None:
        self._last_seen = Path(folder, stored.LAST_SEEN.name)
        self._intents = Path(folder, stored.INTENTS.name)
        self._nova = Path(folder, stored.NOVA.name)
        self._logged: set[str] = set()

    def warn_once(self, error: Error) -> None:
        if str(error) not in self._logged:
            self._logged.add(str(error))
            LOG.warning("%s", error)

    def last_seen(self) -> LastSeen:
        """Empty if it cannot be read, which stops nothing else."""
        try:
            return stored.LAST_SEEN.load(self._last_seen)
        except BadInput as error:
            self.warn_once(error)
            return LastSeen()

    def save_last_seen(self, record: LastSeen) -> bool:
        cost = "the next boot may not restore every slice."
        return self._replace(stored.LAST_SEEN, self._last_seen, record, cost)

    def nova(self) -> Remembered:
        """Empty if it cannot be read. The next good pass replaces it."""
        with contextlib.suppress(BadInput):
            return stored.NOVA.load(self._nova)
        return Remembered()

    def save_nova(self, record: Remembered) -> None:
        if record != self.nova():
            cost = "the next boot may not know Nova's release and authorities."
            self._replace(stored.NOVA, self._nova, record, cost)

    def _replace(self, kind: stored.Format[T], path: Path, record: T, cost: str) -> bool:
        """False if that fails, or if the file is a later release's."""
        try:
            kind.load(path)
        except stored.Newer:
            return False
        except BadInput:
            pass  # A damaged one is replaced.
        try:
            kind.save(path, record, f"{cost} {_FIX}")
        except Error as error:
            self.warn_once(error)
            return False
        return True

    def intents(self) -> Intents:
        """If the file is gone, the vGPUs that layouts have given come from their copy."""
        if not os.path.lexists(self._intents):
            return Intents(vgpus=self.last_seen().vgpus)
        return stored.INTENTS.load(self._intents)

    def save_intents(self, intents: Intents) -> None:
        stored.INTENTS.save(self._intents, intents, f"no re-slice or drain can begin. {_FIX}")
