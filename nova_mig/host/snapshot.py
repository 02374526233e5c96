"""A host as versioned JSON."""

import json
from dataclasses import dataclass

import msgspec

from nova_mig.errors import BadInput
from nova_mig.model.host import MAX_CARDS, Host
from nova_mig.systems.formats import codec, files

FORMAT = "nova-mig-snapshot"
VERSION = 1
MAX_MIB = 16
MAX_ITEMS = 4096  # Of VFs, mdevs, domains and providers each.
_AGAIN = "Take it again with nova-mig snapshot."


@dataclass(frozen=True)
class _Header:
    format: str = ""
    version: int = 0


@dataclass(frozen=True)
class _Body:
    host: Host


def dump(host: Host) -> str:
    return json.dumps(
        {"format": FORMAT, "version": VERSION, "host": codec.to_plain(host)}, indent=1
    )


def load(path: str) -> Host:
    text = files.read_text(path, MAX_MIB)
    try:
        header = codec.decode(text, _Header)
        if header.format != FORMAT or header.version < 1:
            raise BadInput(f"{path}: not a snapshot. Take one with nova-mig snapshot.")
        if header.version > VERSION:
            raise BadInput(
                f"{path}: the snapshot has version {header.version}, and this nova-mig reads up "
                f"to {VERSION}. Upgrade nova-mig."
            )
        host = codec.decode(text, _Body).host
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise BadInput(f"{path}: the snapshot is damaged ({error}). {_AGAIN}") from None
    _check(path, host)
    return host


def _check(path: str, host: Host) -> None:
    providers = host.tree.providers if host.tree else ()
    unique: dict[str, list[object]] = {
        "cards": [gpu.address for gpu in host.gpus],
        "VFs": [vf.address for gpu in host.gpus for vf in gpu.vfs],
        "mdevs": [(mdev.uuid, mdev.vf) for mdev in host.mdevs],
        "domains": [domain.uuid for domain in host.domains or ()],
        "providers": [provider.vf for provider in providers],
    }
    for name, keys in unique.items():
        limit = MAX_CARDS if name == "cards" else MAX_ITEMS
        if len(keys) > limit:
            raise BadInput(f"{path}: more than the limit of {limit} {name}. {_AGAIN}")
        if len(set(keys)) < len(keys):
            raise BadInput(f"{path}: the snapshot is damaged (one of its {name} repeats). {_AGAIN}")
