"""Remembers the settings that the running nova-compute started with, since it cannot be asked."""

import contextlib
from dataclasses import dataclass

import msgspec

from nova_mig.model.nova import NovaConfig
from nova_mig.systems.formats import codec, files
from nova_mig.systems.linux import runtime

VERSION = 1
_NAME = "nova-compute.json"


@dataclass(frozen=True)
class _Record:
    version: int
    process: str
    config: NovaConfig


def parse(data: bytes, process: str) -> NovaConfig | None:
    try:
        record = codec.decode(data, _Record)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return record.config if (record.version, record.process) == (VERSION, process) else None


def recall(process: str) -> NovaConfig | None:
    try:
        return parse((runtime.FOLDER / _NAME).read_bytes(), process)
    except OSError:
        return None


def remember(process: str, config: NovaConfig) -> None:
    # Without a record we only trust less, so a read-only /run need not stop an audit.
    with contextlib.suppress(OSError):
        files.replace(runtime.path(_NAME), codec.encode(_Record(VERSION, process, config)))
