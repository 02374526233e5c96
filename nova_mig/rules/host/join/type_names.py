"""The vGPU types that the name of a trait or a class speaks of."""

import functools
import re

from nova_mig.model.gpu import NvmlInfo, VgpuType


def named_in(hardware: NvmlInfo, label: str) -> list[VgpuType]:
    """By a type's ID, its name, the size at the end of that, or its profile."""
    profiles = {profile.id: profile.name for profile in hardware.profiles}

    def names(kind: VgpuType) -> tuple[str, ...]:
        size = _size(kind) if kind.profile_id is None else profiles.get(kind.profile_id, "")
        return kind.id, kind.short_name, size

    return [kind for kind in hardware.types if any(_has(label, name) for name in names(kind))]


@functools.lru_cache(4096)
def _has(label: str, name: str) -> bool:
    words = re.findall("[A-Z0-9]+", re.sub("GB-ME$", "GB_NO_ME", name.upper()))
    return bool(words and re.search(f"_{'_?'.join(words)}(_|$)", label))


def promised(hardware: NvmlInfo, resource_class: str, present: str | None) -> str | None:
    """The type that the class names: the present one, if it names that or one of its size."""
    if (kind := hardware.type(present)) is None:
        return None
    is_sliced = kind.profile_id is not None
    named = [
        k for k in named_in(hardware, resource_class) if (k.profile_id is not None) == is_sliced
    ]
    sizes = {(other.profile_id, other.per_slice) for other in named}
    if (kind.profile_id, kind.per_slice) in sizes or _has(resource_class, _size(kind)):
        return kind.id
    return named[0].id if named else None


def _size(kind: VgpuType) -> str:
    return kind.short_name.rpartition("-")[2]
