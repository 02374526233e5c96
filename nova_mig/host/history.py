"""The history of every change, in lines that are only ever appended. It never stops a repair."""

import contextlib
import logging
import uuid
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timezone

from nova_mig.errors import Error, StalePlan
from nova_mig.model.gpu import Vgpu
from nova_mig.model.history import Entry
from nova_mig.model.host import Host
from nova_mig.model.intents import Intents
from nova_mig.model.placement import Provider, Retired
from nova_mig.model.step import Step, StepRecord
from nova_mig.rules.slices import notation
from nova_mig.systems.linux import user
from nova_mig.systems.storage import stored
from nova_mig.systems.storage.journal import Journal

LOG = logging.getLogger(__name__)
JOURNAL = Journal(stored.Format("history.jsonl", None, Entry, 1), lambda entry: entry.id)
_UNASKED = {"agent": "mode = repair", "boot": "nova-mig-boot.service"}


class History:
    """For use under the host's lock."""

    def __init__(self, folder: str, by: str) -> None:
        self._folder, self._by = folder, by
        self._warned = False

    def _entry(self, step: StepRecord, before: str, asked_by: str = "") -> Entry:
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        entry = Entry(uuid.uuid4().hex, now, self._by, user.login(), step, before)
        return replace(entry, asked_by=asked_by or _UNASKED.get(self._by, entry.user))

    def note_drains(self, old: Intents, new: Intents) -> None:
        """They can begin and end with no step at all."""
        for card in sorted(old.cards_that_differ(new)):
            was, now = old.drain(card), new.drain(card)
            if was != now:
                action = "drain" if now else "undrain"
                reason = now.reason if now and now.reason else "it was asked for"
                step = StepRecord(action, card, reason, None, None, None, None, (), ())
                intent = now or new.reslice(card)
                asked_by = intent.asked_by if intent else ""
                entry = self._entry(step, "drained" if was else "not drained", asked_by)
                self._append(replace(entry, result="done"))

    @contextlib.contextmanager
    def recording(self, host: Host, step: Step) -> Iterator[None]:
        card, intents = step.vf and step.vf.first_on_bus, host.intents or Intents()
        intent = (intents.reslice(card) or intents.drain(card)) if card else None
        entry = self._entry(step.record, _before(host, step), intent.asked_by if intent else "")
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
            JOURNAL.append(self._folder, entry)
        except OSError as error:
            if not self._warned:
                path = JOURNAL.path(self._folder)
                LOG.warning("%s: %s, so the history lacks some steps.", path, error.strerror)
            self._warned = True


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
