"""Our files under state_dir. Whoever writes one holds the host's lock."""

import logging
from pathlib import Path

from nova_mig.errors import BadInput, Error
from nova_mig.model.intents import Intents
from nova_mig.model.last_seen import LastSeen
from nova_mig.systems.formats import stored

LOG = logging.getLogger(__name__)
_FIX = "Make state_dir writable, and see that it has room."


class StateStore:
    def __init__(self, folder: str) -> None:
        self._last_seen = Path(folder, stored.LAST_SEEN.name)
        self._intents = Path(folder, stored.INTENTS.name)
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
        """False if that fails, or if the file is a later release's."""
        try:
            stored.LAST_SEEN.load(self._last_seen)
        except stored.Newer:
            return False
        except BadInput:
            pass  # A damaged one is replaced.
        try:
            cost = "the next boot may not restore every slice."
            stored.LAST_SEEN.save(self._last_seen, record, f"{cost} {_FIX}")
        except Error as error:
            self.warn_once(error)
            return False
        return True

    def intents(self) -> Intents:
        return stored.INTENTS.load(self._intents)

    def save_intents(self, intents: Intents) -> None:
        stored.INTENTS.save(self._intents, intents, f"no re-slice or drain can begin. {_FIX}")
