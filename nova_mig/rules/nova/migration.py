"""The versions with which a server that has a vGPU can migrate live."""

from typing import NamedTuple

from nova_mig.model.host import Host, dotted
from nova_mig.rules.nova import pci

_WITH_MDEVS = (29, 8_006_000, 8_001_000)
_WITHOUT = (pci.UNMANAGED, 10_000_000, 8_002_002)


class Lack(NamedTuple):
    program: str
    has: int | None
    needs: int

    def __str__(self) -> str:
        spell = str if self.program == "Nova" else dotted
        found = spell(self.has) if self.has else "not known"
        return f"{self.program} {spell(self.needs)}, and this is {found}"


def lacking(
    nova: int | None, libvirt: int | None, qemu: int | None, *, has_mdevs: bool
) -> list[Lack]:
    """Each of these that is too old, or not known."""
    least = _WITH_MDEVS if has_mdevs else _WITHOUT
    each = map(Lack, ("Nova", "libvirt", "QEMU"), (nova, libvirt, qemu), least)
    return [lack for lack in each if (lack.has or 0) < lack.needs]


def lacking_for_the_tag(host: Host) -> list[Lack]:
    """Why device_spec may not have the tag live_migratable."""
    return lacking(host.nova.release, host.libvirt_version, host.qemu_version, has_mdevs=False)
