"""The history of every change, in lines that are only ever appended. It never stops a repair."""

import contextlib
import getpass
import logging
import os
import uuid
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from nova_mig.errors import BadInput, Error, StalePlan
from nova_mig.model.gpu import Vgpu
from nova_mig.model.history import Entry
from nova_mig.model.host import Host
from nova_mig.model.intents import Intents
from nova_mig.model.placement import Provider, Retired
from nova_mig.model.step import Step, StepRecord
from nova_mig.rules.slices import notation
from nova_mig.systems.formats import files
from nova_mig.systems.storage import stored

LOG = logging.getLogger(__name__)
LINE = stored.Format("history.jsonl", None, Entry, 1)
OLDER = "history.1.jsonl"
MAX_BYTES = 4 << 20  # Of each of the two files.


class History:
    """For use under the host's lock."""

    def __init__(self, folder: str, by: str) -> None:
        self._path, self._by = Path(folder, LINE.name), by
        self._warned = False

    def _entry(self, step: StepRecord, before: str) -> Entry:
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        return Entry(uuid.uuid4().hex, now, self._by, _user(), step, before)

    def note_drains(self, old: Intents, new: Intents) -> None:
        """They can begin and end with no step at all."""
        for card in sorted(old.cards_that_differ(new)):
            was, now = old.drain(card), new.drain(card)
            if was != now:
                action = "drain" if now else "undrain"
                reason = now.reason if now and now.reason else "it was asked for"
                step = StepRecord(action, card, reason, None, None, None, None, (), ())
                entry = self._entry(step, "drained" if was else "not drained")
                self._append(replace(entry, result="done"))

    @contextlib.contextmanager
    def recording(self, host: Host, step: Step) -> Iterator[None]:
        entry = self._entry(step.record, _before(host, step))
        self._append(entry)
        try:
            yield
        except Error as error:
            ending = "abandoned" if isinstance(error, StalePlan) else "failed"
            self._append(replace(entry, result=f"{ending}: {error}"))
            raise
        self._append(replace(entry, result="done"))

    def _append(self, entry: Entry) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self._path.exists() and self._path.stat().st_size >= MAX_BYTES:
                self._path.replace(self._path.with_name(OLDER))
            with open(self._path, "a", opener=_without_waiting) as stream:
                # The newline comes first, so that a line that was cut short spoils no other.
                stream.write("\n" + LINE.dump(entry, indent=None))
        except OSError as error:
            if not self._warned:
                LOG.warning("%s: %s, so the history lacks some steps.", self._path, error.strerror)
            self._warned = True


def _without_waiting(path: str, flags: int) -> int:
    """A pipe in the file's place would hold up the step for ever."""
    return os.open(path, flags | os.O_NONBLOCK, 0o666)


def _user() -> str:
    """The one who ran sudo, rather than root."""
    with contextlib.suppress(KeyError, OSError):
        return os.environ.get("SUDO_USER") or getpass.getuser()
    return str(os.getuid())


def _before(host: Host, step: Step) -> str:
    """What the step changes, as it was last seen."""
    target = step.target
    if isinstance(target, Provider):
        offers = [
            f"{i.resource_class} capacity={i.capacity} used={i.used}" for i in target.inventories
        ]
        parts = {"inventory": offers, "traits": target.traits, "aggregates": target.aggregates}
        known = (f"{name} {', '.join(items)}" for name, items in parts.items() if items)
        return "; ".join([f"name {target.name}", *known])
    if isinstance(target, Retired):
        return f"name {target.name}"
    if isinstance(target, Vgpu):
        found = [m for m in host.mdevs if (m.uuid, m.vf) == (target.uuid, target.vf)]
        return ", ".join([found[0].type, *found[0].flags]) if found else "absent"
    gpu = next(gpu for gpu in host.gpus if gpu.address == target.card)
    if gpu.hardware and gpu.hardware.mig:
        layout = notation.spell(piece.place for piece in gpu.hardware.slices)
        return f"MIG on, {len(gpu.vfs)} VFs, slices {layout}"
    return f"MIG off, {len(gpu.vfs)} VFs"


def read(folder: str) -> tuple[list[Entry], list[str]]:
    """The entries, oldest first, and what is wrong with each line that cannot be read."""
    entries: dict[str, Entry] = {}
    troubles = []
    for path in (Path(folder, OLDER), Path(folder, LINE.name)):
        try:
            path.stat()
        except FileNotFoundError:
            continue
        text = files.read_bytes(str(path), 2 * MAX_BYTES >> 20).decode(errors="replace")
        for number, line in enumerate(text.split("\n"), 1):
            try:
                if line.strip():
                    entry = LINE.parse(line, f"{path}:{number}")
                    entries[entry.id] = entry
            except BadInput as error:
                troubles.append(str(error).strip())
    return list(entries.values()), troubles
