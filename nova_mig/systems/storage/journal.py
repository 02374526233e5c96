"""Entries in lines that are only ever appended. The last line with an entry's ID counts."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from nova_mig.errors import BadInput
from nova_mig.systems.formats import files
from nova_mig.systems.storage.stored import Format

T = TypeVar("T")
MAX_BYTES = 4 << 20  # Of each of the two files.


@dataclass(frozen=True)
class Journal(Generic[T]):
    line: Format[T]
    id_of: Callable[[T], str]

    def path(self, folder: str) -> Path:
        return Path(folder, self.line.name)

    def older(self, folder: str) -> Path:
        return self.path(folder).with_suffix(".1.jsonl")

    def append(self, folder: str, entry: T | None) -> None:
        """Raises OSError. None adds an empty line, to see whether it would."""
        path = self.path(folder)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size >= MAX_BYTES:
            path.replace(self.older(folder))
        with open(path, "a", opener=_without_waiting) as stream:
            # The newline comes first, so that a line that was cut short spoils no other.
            stream.write("\n" + ("" if entry is None else self.line.dump(entry, indent=None)))

    def read(self, folder: str) -> tuple[list[T], list[str]]:
        """The entries, oldest first, and what is wrong with each line that cannot be read."""
        entries: dict[str, T] = {}
        troubles = []
        for path in (self.older(folder), self.path(folder)):
            try:
                path.stat()
            except FileNotFoundError:
                continue
            text = files.read_bytes(str(path), 2 * MAX_BYTES >> 20).decode(errors="replace")
            for number, line in enumerate(text.split("\n"), 1):
                try:
                    if line.strip():
                        entry = self.line.parse(line, f"{path}:{number}")
                        entries[self.id_of(entry)] = entry
                except BadInput as error:
                    troubles.append(str(error).strip())
        return list(entries.values()), troubles


def _without_waiting(path: str, flags: int) -> int:
    """A pipe in the file's place would hold up the step for ever."""
    return os.open(path, flags | os.O_NONBLOCK, 0o666)
