"""Reading files that people name, within limits and with errors that they can act on."""

import contextlib
import json
import logging
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from nova_mig.errors import BadInput

LOG = logging.getLogger(__name__)


def read_bytes(path: str, limit_mib: int, *, pipes: bool = False) -> bytes:
    try:
        mode = os.stat(path).st_mode
        if not (stat.S_ISREG(mode) or (pipes and stat.S_ISFIFO(mode)) or path == os.devnull):
            raise BadInput(f"{path}: not a regular file. Name the file itself.")
        with open(path, "rb") as stream:
            data = stream.read((limit_mib << 20) + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. Check the path and its permissions.") from None
    LOG.debug("Read %d bytes of %s", len(data), path)
    if len(data) > limit_mib << 20:
        raise BadInput(f"{path}: larger than the limit of {limit_mib} MiB. Is it the right file?")
    return data


def read_text(path: str, limit_mib: int) -> str:
    """Reads one of our own formats, however an editor or PowerShell has saved it."""
    data = read_bytes(path, limit_mib, pipes=True)
    text = decode(path, data, json.detect_encoding(data))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode(path: str, data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: not UTF-8 text. Save the file as UTF-8.") from None


def replace(path: Path, data: bytes, mode: int = 0o600) -> None:
    """After a kill or a power cut, the file is whole: the old one or the new."""
    LOG.debug("Writing %s", path)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


@contextlib.contextmanager
def in_memory(text: str) -> Iterator[str]:
    """A path with this text, for oslo.config, which reads only paths, in the locale's encoding."""
    with open(os.memfd_create("conf"), "w", errors="replace") as copy:
        print(text, file=copy, flush=True)
        yield f"/proc/self/fd/{copy.fileno()}"
