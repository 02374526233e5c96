"""NVML's functions for health, guests and usage, over the GPU model."""

import struct

import pynvml as nv

from nova_mig.lab.gpu import Card, Vgpu
from nova_mig.lab.nvml_calls import OLDER_DRIVERS, UINT, Caller, export, first

_RECOVERY_ACTION, _VM_UUID = 230, 1


@export
def nvmlDeviceGetFieldValues(c: Caller, device: int, count: int, out: int) -> None:
    """It answers the first field. One that it does not know has a value all the same."""
    card, field = c.get(device, Card), nv.c_nvmlFieldValue_t(c.memory.read(out))
    known = field.fieldId == _RECOVERY_ACTION and OLDER_DRIVERS.keys().isdisjoint(card.quirks)
    field.nvmlReturn = nv.NVML_SUCCESS if known else nv.NVML_ERROR_NOT_SUPPORTED
    field.value.uiVal = card.recovery_action if known else 1
    c.write(out, field)


@export
def nvmlDeviceGetRemappedRows(
    c: Caller, device: int, corrected: int, uncorrected: int, pending: int, failed: int
) -> None:
    card = c.get(device, Card)
    if card.instances or not card.product.vf_count:
        raise nv.NVMLError(nv.NVML_ERROR_NOT_SUPPORTED)
    for pointer in (corrected, uncorrected, pending, failed):
        c.write(pointer, "rows-pending" in card.quirks and pointer in (uncorrected, pending))


@export
def nvmlVgpuInstanceGetVmID(c: Caller, handle: int, out: int, size: int, kind: int) -> None:
    c.write(out, c.get(handle, Vgpu).vm)
    c.write(kind, _VM_UUID)


@export
def nvmlVgpuInstanceGetVmDriverVersion(c: Caller, handle: int, out: int) -> None:
    c.write(out, c.get(handle, Vgpu).guest_driver or "Not Available")


@export
def nvmlVgpuInstanceGetLicenseInfo_v2(c: Caller, handle: int, out: int) -> None:
    vgpu = c.get(handle, Vgpu)
    if not vgpu.guest_driver:
        raise nv.NVMLError(nv.NVML_ERROR_DRIVER_NOT_LOADED)
    c.write(out, nv.c_nvmlVgpuLicenseInfo_t(currentState=vgpu.licence_state))


@export
def nvmlVgpuInstanceGetFbUsage(c: Caller, handle: int, out: int) -> None:
    """Each guest fills half of its slice's memory."""
    c.write(out, struct.pack("=Q", c.get(handle, Vgpu).type.framebuffer_gb << 29))


@export
def nvmlGpmQueryDeviceSupport(c: Caller, device: int, out: int) -> None:
    c.write(out, nv.c_nvmlGpmSupport_t(1, not c.get(device, Card).ampere))


@export
def nvmlGpmSampleAlloc(c: Caller, out: int) -> None:
    c.write(out, struct.pack("P", 1))


@export
def nvmlGpmSampleFree(c: Caller) -> None:
    """A sample of the model holds nothing."""


@export
def nvmlGpmMigSampleGet(c: Caller, device: int, number: int) -> None:
    first([piece for piece in c.get(device, Card).instances if piece.id == number & UINT])


@export
def nvmlGpmMetricsGet(c: Caller, query: int) -> None:
    """Each guest keeps a quarter of its slice busy."""
    metric = query + nv.c_nvmlGpmMetricsGet_t.metrics.offset
    c.write(metric, nv.c_nvmlGpmMetric_t(c.memory.read(metric), nv.NVML_SUCCESS, 25.0))
