"""Where the admin's commands keep their record."""

import os

from nova_mig.model.fleet_plan import FleetEntry
from nova_mig.systems.storage.journal import Journal
from nova_mig.systems.storage.stored import Format

JOURNAL = Journal(Format("fleet-history.jsonl", None, FleetEntry, 1), lambda entry: entry.id)
_ROOTS = "/var/lib/nova-mig"
_OF_THE_TIMERS = (f"{_ROOTS}-balance", f"{_ROOTS}-quota")


def own_folder() -> str:
    if os.geteuid() == 0:
        return _ROOTS
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(home, "nova-mig")


def every_folder() -> list[str]:
    """Only root may read those of the timers' units."""
    return [own_folder(), *(_OF_THE_TIMERS if os.geteuid() == 0 else ())]
