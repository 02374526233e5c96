"""provider.yaml, read as nova-compute reads it at its start."""

import glob
import os
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec

from nova_mig.errors import BadInput
from nova_mig.model.nova import Mistake, ProviderFiles
from nova_mig.model.provider_config import ProviderEntry
from nova_mig.systems.formats import files, yaml_file
from nova_mig.systems.linux.root import Root

DEFAULT_FOLDER = "/etc/nova/provider_config/"
_UUID = r"^[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}$|^\$COMPUTE_NODE\Z"
_Custom = Annotated[str, msgspec.Meta(pattern=r"^CUSTOM_[A-Z0-9_]{0,248}$")]
_Whole = Annotated[float, msgspec.Meta(multiple_of=1)]
_FEW = msgspec.Meta(max_length=256)  # Our own limit: with anchors, a small file can be endless.
_FIX = "Correct it. Nova's manual has the format, under Managing Resource Providers."


class _Inventory(msgspec.Struct, forbid_unknown_fields=True):
    total: _Whole
    reserved: _Whole = 0
    min_unit: _Whole = 1
    max_unit: _Whole = 1
    step_size: _Whole = 1
    allocation_ratio: float = 1


class _Inventories(msgspec.Struct):
    additional: Annotated[list[Annotated[dict[_Custom, _Inventory], _FEW]], _FEW] = []


class _Traits(msgspec.Struct):
    additional: Annotated[list[_Custom], _FEW] = []


class _Identification(msgspec.Struct, forbid_unknown_fields=True):
    uuid: Annotated[str, msgspec.Meta(pattern=_UUID)] = ""
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=200)] = ""

    def __post_init__(self) -> None:
        if bool(self.uuid) == bool(self.name):
            raise ValueError("A provider needs either a uuid or a name")


class _Provider(msgspec.Struct):
    identification: _Identification
    inventories: _Inventories = msgspec.field(default_factory=_Inventories)
    traits: _Traits = msgspec.field(default_factory=_Traits)


class _Meta(msgspec.Struct):
    schema_version: Annotated[str, msgspec.Meta(pattern=r"^1\.(0|[1-9][0-9]*)$")]


class _File(msgspec.Struct):
    meta: _Meta
    providers: Annotated[list[Any], msgspec.Meta(max_length=4096)] = []


def in_folder(folder: str, root: Root) -> ProviderFiles:
    def paths(pattern: str) -> list[str]:
        names = sorted(glob.glob(pattern, root_dir=root.path(folder)))
        return [root.path(os.path.join(folder, name)) for name in names]

    found = read(paths("*.yaml"))
    return ProviderFiles(folder, found.entries, found.mistakes, tuple(paths("*.yml")))


def read(paths: Sequence[str]) -> ProviderFiles:
    entries: dict[str, ProviderEntry] = {}
    mistakes = []
    for path in paths:
        try:
            found = list(_entries(path))
        except BadInput as error:
            where, _, rest = str(error).partition(": ")
            cause, _, fix = rest.rpartition(". ")
            mistakes.append(Mistake(where, cause, fix))
        except msgspec.ValidationError as error:
            mistakes.append(_rejected(path, error))
        else:
            for entry in found:
                if (first := entries.setdefault(entry.identity, entry)) is not entry:
                    cause = f"{entry.identity} has an entry in {first.file} already"
                    mistakes.append(Mistake(path, cause, "Join the two entries."))
    return ProviderFiles("", tuple(entries.values()), tuple(mistakes))


def _rejected(path: str, error: msgspec.ValidationError) -> Mistake:
    cause = str(error)[:300]
    if "schema_version" in cause or "`meta`" in cause:
        return Mistake(path, cause, 'Begin it with meta: {schema_version: "1.0"}, in quotes.')
    if "CUSTOM_" in cause:
        return Mistake(path, cause, "Write each trait and class like CUSTOM_GOLD, in capitals.")
    return Mistake(path, cause, _FIX)


def _entries(path: str) -> Iterator[ProviderEntry]:
    """Nova passes over an entry that adds nothing."""
    text = files.decode(path, files.read_bytes(path, yaml_file.MAX_MIB), "utf-8")
    plain = yaml_file.parse(text, path)
    providers = msgspec.convert(_with_text_keys(plain), _File).providers
    if "__source_file" in plain:
        raise msgspec.ValidationError("Nova keeps the key __source_file for itself")
    for number, item in enumerate(providers, 1):
        try:
            provider = msgspec.convert(_with_text_keys(item), _Provider)
        except msgspec.ValidationError as error:
            raise msgspec.ValidationError(f"In provider {number}: {error}") from None
        traits = tuple(sorted(set(provider.traits.additional)))
        classes = tuple(name for item in provider.inventories.additional for name in item)
        if traits or provider.inventories.additional:
            known_as = provider.identification
            yield ProviderEntry(known_as.uuid or known_as.name, traits, classes, path)


def _with_text_keys(value: Any) -> Any:
    """Nova allows any further key, and YAML reads some as numbers or dates."""
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else value
