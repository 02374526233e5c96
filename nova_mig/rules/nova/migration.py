"""The versions with which a server that has a vGPU can migrate live."""

from nova_mig.model.framework import Framework
from nova_mig.rules.nova import pci

_WITH_MDEVS = (29, 8_006_000, 8_001_000)
_WITHOUT = (pci.UNMANAGED, *pci.MIGRATES_LIVE.values())


def lacking(
    framework: Framework, nova: int | None, libvirt: int | None, qemu: int | None
) -> list[str]:
    """Each of these that is too old, or not known."""
    least = _WITH_MDEVS if framework.nova_sets_types else _WITHOUT
    found = []
    for name, has, needs in zip(
        ("Nova", "libvirt", "QEMU"), (nova, libvirt, qemu), least, strict=True
    ):
        spell = str if name == "Nova" else pci.dotted
        if (has or 0) < needs:
            found.append(f"{name} {spell(needs)}, and this is {spell(has) if has else 'not known'}")
    return found
