"""The one envelope of everything that we store: JSON with a version, replaced whole."""

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from nova_mig.errors import BadInput, Error, Unavailable
from nova_mig.model.clock import Clock, Waiting
from nova_mig.model.health import Xids
from nova_mig.model.intents import Intents
from nova_mig.model.last_seen import LastSeen
from nova_mig.model.nova import Remembered, StartRecord
from nova_mig.systems.formats import codec, files
from nova_mig.systems.linux import runtime

T = TypeVar("T")


class Newer(BadInput):
    """A later release wrote the file, which must stay as it is."""


@dataclass(frozen=True)
class _Header:
    version: int = 0
    format: str = ""


@dataclass(frozen=True)
class Format(Generic[T]):
    name: str  # Of its file, or what people call one.
    key: str | None  # Under which the value stands. With None its fields are beside the version.
    kind: type[T]
    version: int
    if_damaged: str = ""
    label: str = ""  # For a file that people name, and so can mistake for another.
    max_mib: int = 4

    def dump(self, value: T, indent: int | None = 1) -> str:
        head = {"format": self.label} if self.label else {}
        body = {self.key: codec.to_plain(value)} if self.key else codec.to_plain(value)
        return json.dumps({**head, "version": self.version, **body}, indent=indent)

    def parse(self, text: str, where: str | Path) -> T:
        try:
            header = codec.decode(text, _Header)
            if self.label and (header.format != self.label or header.version < 1):
                raise BadInput(f"{where}: not a {self.name}. {self.if_damaged}")
            if header.version > self.version:
                raise Newer(
                    f"{where}: it has version {header.version}, and this nova-mig reads up to "
                    f"{self.version}. Upgrade nova-mig."
                )
            if not self.key:
                return codec.decode(text, self.kind)
            parts = codec.decode(text, dict[str, msgspec.Raw])
            return codec.decode(bytes(parts.get(self.key, b"null")), self.kind)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise BadInput(f"{where}: damaged ({error}). {self.if_damaged}") from None

    def read(self, path: str | Path) -> T:
        return self.parse(files.read_text(str(path), self.max_mib), path)

    def write(self, path: str, value: T) -> None:
        """To a file that someone has named."""
        try:
            Path(path).write_text(f"{self.dump(value)}\n")
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}. Name a file that can be written.") from None

    def load(self, path: Path) -> T:
        """A file that is not there holds the empty value."""
        if not os.path.lexists(path):
            return self.kind()
        if not path.is_file():  # Opening a pipe would wait for ever, and with the host's lock.
            raise BadInput(f"{path}: not a regular file. {self.if_damaged}")
        return self.read(path)

    def save(self, path: Path, value: T, if_unwritten: str = "") -> None:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.replace(path, f"{self.dump(value)}\n".encode())
        except OSError as error:
            raise Unavailable(f"{path}: {error.strerror}, so {if_unwritten}") from None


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
XIDS = Note("xids.json", "xids", Xids, 1)
START_RECORD = Note("nova-compute.json", None, StartRecord, 1)
LAST_SEEN = Format(
    "last-seen.json", "last_seen", LastSeen, 1, "The agent or nova-mig apply writes it again."
)
NOVA = Format("nova.json", "nova", Remembered, 1, "The agent or nova-mig apply writes it again.")
INTENTS = Format(
    "intents.json",
    "intents",
    Intents,
    2,
    "Remove it. Then repeat each drain, and each layout set on a card without mdevs.",
)
