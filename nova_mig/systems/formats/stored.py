"""Our files under state_dir and /run. Each is JSON with a version, and is replaced whole."""

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from nova_mig.errors import BadInput, Error, Unavailable
from nova_mig.model.clock import Clock, Waiting
from nova_mig.model.last_seen import LastSeen
from nova_mig.model.layout import Intents
from nova_mig.systems.formats import codec, files
from nova_mig.systems.linux import runtime

T = TypeVar("T")
MAX_MIB = 4


class Newer(BadInput):
    """A later release wrote the file, which must stay as it is."""


@dataclass(frozen=True)
class _Header:
    version: int


@dataclass(frozen=True)
class Format(Generic[T]):
    name: str
    key: str
    kind: type[T]
    version: int
    if_damaged: str = ""
    if_unwritten: str = ""

    def load(self, path: Path) -> T:
        if not os.path.lexists(path):
            return self.kind()
        text = files.read_text(str(path), MAX_MIB)
        try:
            if (version := codec.decode(text, _Header).version) > self.version:
                raise Newer(
                    f"{path}: it has version {version}, and this nova-mig reads up to "
                    f"{self.version}. Upgrade nova-mig, or remove the file."
                )
            return codec.convert(codec.decode(text, dict[str, Any]).get(self.key), self.kind)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise BadInput(f"{path}: damaged ({error}). {self.if_damaged}") from None

    def save(self, path: Path, value: T) -> None:
        text = json.dumps({"version": self.version, self.key: codec.to_plain(value)}, indent=1)
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.replace(path, f"{text}\n".encode())
        except OSError as error:
            raise Unavailable(
                f"{path}: {error.strerror}, so {self.if_unwritten}. Make state_dir writable."
            ) from None


class Note(Format[T]):
    """A file under /run. Without it we only know less, so trouble with it stops nothing."""

    def recall(self) -> T:
        with contextlib.suppress(Error):
            return self.load(runtime.FOLDER / self.name)
        return self.kind()

    def remember(self, value: T) -> None:
        with contextlib.suppress(Error):
            self.save(runtime.FOLDER / self.name, value)


CLOCK = Note("clock.json", "clock", Clock, 1)
WAITING = Note("waiting.json", "waiting", Waiting, 1)
LAST_SEEN = Format(
    "last-seen.json",
    "last_seen",
    LastSeen,
    1,
    "The agent or nova-mig apply writes it again.",
    "the next boot may not restore everything",
)
INTENTS = Format(
    "intents.json",
    "intents",
    Intents,
    1,
    "Remove it, and drain again any card that was drained.",
    "no re-slice or drain can begin or end",
)
