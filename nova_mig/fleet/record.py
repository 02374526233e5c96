"""What the admin's commands have done from this machine."""

import logging
import uuid
from dataclasses import replace
from datetime import datetime, timezone

from nova_mig.errors import BadInput, Error
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.fleet_plan import FleetEntry, FleetStep, Request
from nova_mig.systems.linux import user
from nova_mig.systems.storage import fleet_record
from nova_mig.systems.storage.fleet_record import JOURNAL

LOG = logging.getLogger(__name__)


def admin(observer: FleetObserver) -> str:
    """Admins often share one user of Keystone's, so their own login counts too."""
    access = observer.api.access()
    return f"{user.login()} as {access.username or access.user_id}" if access else user.login()


class Record:
    def __init__(self, folder: str | None, observer: FleetObserver, request: Request) -> None:
        self._folder = folder or fleet_record.own_folder()
        self._observer, self._request = observer, request
        self._cloud, self._user = observer.api.placement.endpoint(), admin(observer)
        self._is_tried = self._warned = False

    def own_entries(self) -> list[FleetEntry]:
        """This admin's, in this cloud. A rerun can do without them."""
        try:
            entries = JOURNAL.read(self._folder)[0]
        except (BadInput, OSError):
            return []
        return [e for e in entries if (e.cloud, e.user) == (self._cloud, self._user)]

    def entry(self, step: FleetStep, wish: int | None) -> FleetEntry:
        now = datetime.fromtimestamp(self._observer.now(), timezone.utc)
        who = self._cloud, self._user, self._request.words, self._request.reason
        return FleetEntry(
            uuid.uuid4().hex, now.isoformat(timespec="milliseconds"), *who, step, wish
        )

    def require_writable(self) -> None:
        """Only before a command's first step. Its way back must not depend on it."""
        if not self._is_tried:
            self.append(None, must=True)
        self._is_tried = True

    def end(self, entry: FleetEntry, result: str) -> None:
        self.append(replace(entry, result=result), must=False)

    def append(self, entry: FleetEntry | None, *, must: bool) -> None:
        try:
            JOURNAL.append(self._folder, entry)
        except OSError as error:
            cause = f"{JOURNAL.path(self._folder)}: {error.strerror}"
            if must:
                raise Error(
                    f"{cause}, and no step is taken without its record. Make room there, or name "
                    "another folder with --record."
                ) from None
            if not self._warned:
                LOG.warning("nova-mig: %s, so the record lacks some results.", cause)
            self._warned = True
