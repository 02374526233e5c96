"""The names of the resource classes that we propose."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass

from nova_mig.model.gpu import NvmlInfo
from nova_mig.model.layout import ClassRule
from nova_mig.rules.slices import notation

_OWN_SLICE, _SHARED = "CUSTOM_MIG_{profile}", "CUSTOM_VGPU_{profile}"


@dataclass(frozen=True)
class Product:
    """What a server of one vGPU type gets."""

    model: str
    profile: str  # For a vGPU that shares its slice or card, the type's short name.
    shared: bool

    def __str__(self) -> str:
        return f"{self.profile} on {self.model}"

    def class_by_rule(self, rules: Sequence[ClassRule]) -> str | None:
        for rule in rules:
            pairs = ((self.model, rule.model), (self.profile, rule.profile))
            if all(fnmatch.fnmatchcase(text.upper(), wanted.upper()) for text, wanted in pairs):
                return self._filled(rule.resource_class)
        return None

    def mdev_class(self, rules: Sequence[ClassRule]) -> str:
        return self.class_by_rule(rules) or self._filled(_SHARED if self.shared else _OWN_SLICE)

    def _filled(self, template: str) -> str:
        return template.replace("{profile}", notation.as_class(self.profile))


def product(hardware: NvmlInfo, type_id: str) -> Product:
    kind = hardware.type(type_id)
    if kind and hardware.is_shared(kind.profile_id):
        return Product(hardware.name, kind.short_name, shared=True)
    names = (p.name for p in hardware.profiles if kind and p.id == kind.profile_id)
    return Product(hardware.name, next(names, type_id), shared=False)


def pci_twin(mdev_class: str) -> str:
    """A flavor that asks a PCI card for its class by resources: boots with no device."""
    return f"CUSTOM_PCI_{mdev_class.removeprefix('CUSTOM_')}"
