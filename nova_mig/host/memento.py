"""Keeps the state file. Trouble with it is logged once, and stops nothing else."""

import logging
from dataclasses import replace
from pathlib import Path

from nova_mig.errors import BadInput, Error
from nova_mig.model.address import PciAddress
from nova_mig.model.host import Host
from nova_mig.model.last_seen import LastSeen
from nova_mig.rules.assessment import Assessment
from nova_mig.rules.plan import last_seen
from nova_mig.systems.formats import stored
from nova_mig.systems.linux import runtime

LOG = logging.getLogger(__name__)


class Memento:
    def __init__(self, folder: str) -> None:
        self._path = Path(folder, stored.LAST_SEEN.name)
        self._trouble: Error | None = None
        self._logged: set[str] = set()

    def _complain(self, error: Error) -> None:
        if str(error) not in self._logged:
            self._logged.add(str(error))
            LOG.warning("%s", error)

    def recall(self) -> LastSeen:
        try:
            self._trouble = None
            return stored.LAST_SEEN.load(self._path)
        except BadInput as error:
            self._trouble = error
            self._complain(error)
            return LastSeen()

    def keep(self, result: Assessment) -> None:
        half_made = [card for card in result.view.cards if runtime.half_made(card).exists()]
        self._save(result.host.last_seen, last_seen.update(result, half_made))

    def keep_empty(self, host: Host, card: PciAddress) -> LastSeen:
        """An empty card is otherwise taken for one that a boot has wiped."""
        old = host.last_seen
        cards = (replace(seen, slices=()) if seen.address == card else seen for seen in old.cards)
        self._save(old, now := replace(old, cards=tuple(cards)))
        return now

    def _save(self, old: LastSeen, now: LastSeen) -> None:
        """Writes only a difference, and never over a later release's file."""
        if now != old and not isinstance(self._trouble, stored.Newer):
            try:
                stored.LAST_SEEN.save(self._path, now)
            except Error as error:
                self._complain(error)
