"""The one list of what a card needs before a server can start on it, or move off it.

doctor, audit, the agent and the reports all go by it. What was not seen is never unmet.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from nova_mig.model.finding import Severity
from nova_mig.model.gpu import Gpu
from nova_mig.model.host import Host, dotted
from nova_mig.model.managers import VGPU_MANAGER, VGPU_UNITS
from nova_mig.rules.host.join import health
from nova_mig.rules.nova import migration
from nova_mig.rules.words import some

SRIOV_MANAGE = "/usr/lib/nvidia/sriov-manage"
_TAKES_VENDOR_DRIVERS = 10_000_000


@dataclass(frozen=True)
class Surroundings:
    """What a card needs of its host. Each is None if it was not seen."""

    manager_runs: bool | None = None
    release: int | None = None
    libvirt_version: int | None = None
    qemu_version: int | None = None
    post_copy: bool | None = None

    @classmethod
    def of(cls, host: Host) -> "Surroundings":
        versions = host.nova.release, host.libvirt_version, host.qemu_version
        return cls(host.manager_runs, *versions, host.nova.permits_post_copy)

    def lacking_for_live(self, *, has_mdevs: bool) -> list[migration.Lack]:
        versions = self.release, self.libvirt_version, self.qemu_version
        return migration.lacking(*versions, has_mdevs=has_mdevs)


class Breach(NamedTuple):
    subject: str
    message: str
    fix: str


@dataclass(frozen=True)
class Precondition:
    code: str  # Of its finding. Reports hold it, so it is a stored format.
    check: str  # doctor's name for it.
    severity: Severity  # With an error, the card goes off offer.
    reason: str  # In a few words, which follow the card.
    judge: Callable[[Gpu, Surroundings], Breach | None]


def _iommu(gpu: Gpu, host: Surroundings) -> Breach | None:
    """A card that is its own mdev parent, such as a T4, works without."""
    if gpu.has_iommu is not False or gpu.sriov_vfs is None:
        return None
    return Breach(
        gpu.address,
        f"The IOMMU is off for {gpu.address}, so no server can start on its VFs.",
        "Turn on VT-d or AMD-Vi in the firmware. On Intel, also boot with intel_iommu=on.",
    )


def _manager(gpu: Gpu, host: Surroundings) -> Breach | None:
    if host.manager_runs is not False:
        return None
    return Breach(
        VGPU_MANAGER,
        f"{VGPU_MANAGER} is not running, so no server with a vGPU can start.",
        f"It comes with NVIDIA's vGPU host driver. Run: systemctl start {' '.join(VGPU_UNITS)}",
    )


def _keeps_its_vfs(gpu: Gpu) -> bool:
    return gpu.vf_driver not in (None, "vfio-pci")


def _libvirt(gpu: Gpu, host: Surroundings) -> Breach | None:
    version = host.libvirt_version
    if not _keeps_its_vfs(gpu) or version is None or version >= _TAKES_VENDOR_DRIVERS:
        return None
    return Breach(
        gpu.address,
        f"The VFs of {gpu.address} have no mdevs and stay bound to {gpu.vf_driver}. libvirt "
        f"{dotted(version, parts=2)} starts no server on such a VF.",
        "Upgrade to libvirt 10.0 or later, or boot a kernel under which the driver has mdevs.",
    )


def _vfio_dev(gpu: Gpu, host: Surroundings) -> Breach | None:
    """The driver may make that folder only along with a vGPU."""
    lacking = [vf.address for vf in gpu.vfs if vf.vgpu and vf.has_vfio_dev is False]
    if not (lacking and _keeps_its_vfs(gpu)):
        return None
    return Breach(
        gpu.address,
        f"sysfs has no vfio-dev folder for {some(lacking, 3)}, so libvirt starts no server there.",
        "Boot Linux 6.1 or later, or a kernel under which the driver has mdevs.",
    )


def _sickness(gpu: Gpu, host: Surroundings) -> Breach | None:
    if not (why := health.sickness(gpu)):
        return None
    card, reset = gpu.address, f"nvidia-smi -r -i {gpu.address}"
    if gpu.sriov_vfs:
        reset = f"{SRIOV_MANAGE} -d {card} && {reset} && {SRIOV_MANAGE} -e {card}"
    return Breach(
        card,
        f"{card} is sick: the driver {why}. A new server may fail on it.",
        "Move its servers away, and reboot the host."
        if health.needs_a_reboot(gpu)
        else f"Run nova-mig drain {card}, and move its servers away. Then run: {reset} && "
        f"nova-mig undrain {card}",
    )


def _ailments(gpu: Gpu, host: Surroundings) -> Breach | None:
    if health.sickness(gpu) or not (found := health.ailments(gpu)):
        return None
    return Breach(
        gpu.address,
        f"The driver tells of {', and of '.join(found)} on {gpu.address}. It stays on offer.",
        "Reset the card when it is next idle. If this stays or comes back, have it replaced.",
    )


def _post_copy(gpu: Gpu, host: Surroundings) -> Breach | None:
    if not host.post_copy or host.lacking_for_live(has_mdevs=gpu.has_mdevs):
        return None
    return Breach(
        "live_migration_permit_post_copy",
        "nova.conf permits post-copy, with which QEMU refuses every live migration of a vGPU.",
        "Set live_migration_permit_post_copy = false in [libvirt], and restart nova-compute.",
    )


SICK = Precondition("gpu-sick", "health", Severity.ERROR, "is sick", _sickness)
DEGRADED = Precondition("gpu-degraded", "health", Severity.WARNING, "has had faults", _ailments)
POST_COPY = Precondition(
    "post-copy-on",
    "migration",
    Severity.WARNING,
    "has post-copy in the way of live moves",
    _post_copy,
)
ALL = (
    SICK,
    Precondition("iommu-off", "IOMMU", Severity.ERROR, "has no IOMMU", _iommu),
    Precondition(
        "vgpu-manager-down", "vGPU manager", Severity.ERROR, "has no vGPU manager", _manager
    ),
    Precondition("libvirt-too-old", "VFIO", Severity.ERROR, "needs a later libvirt", _libvirt),
    Precondition("vfio-dev-missing", "vfio-dev", Severity.ERROR, "lacks vfio-dev", _vfio_dev),
    DEGRADED,
    POST_COPY,
)

Unmet = tuple[tuple[Precondition, Breach], ...]


def unmet(gpu: Gpu, host: Surroundings, *, serves_vgpus: bool = True) -> Unmet:
    """Of a card that is not there for vGPUs, only the health matters."""
    judged = ((each, each.judge(gpu, host)) for each in (ALL if serves_vgpus else (SICK, DEGRADED)))
    return tuple((each, breach) for each, breach in judged if breach)


def closes(codes: Collection[str]) -> bool:
    """Whether a card that fails these is off offer."""
    return any(each.code in codes and each.severity is Severity.ERROR for each in ALL)
