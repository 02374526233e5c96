"""A card's health and its guests. A call that fails costs a fact, and never the card."""

from collections.abc import Callable
from typing import Any

import pynvml as nv

from nova_mig.model.health import GPU_IS_LOST, RESET_REQUIRED, Guest, Health

_RECOVERY_ACTION = 230  # The installed pynvml may have no name for that field.
_VM_UUID = 1


def _told(call: Callable[..., Any], *args: object) -> Any:
    try:
        return call(*args)
    except UnicodeError:  # A guest chooses the text of its driver's version.
        return None
    except nv.NVMLError as error:
        if error.value in (GPU_IS_LOST, RESET_REQUIRED):
            raise
        return None


def health(device: object) -> Health:
    fields = _told(nv.nvmlDeviceGetFieldValues, device, [_RECOVERY_ACTION])
    # Each field has its own result, and its value is garbage unless that is success.
    action = fields[0].value.uiVal if fields and fields[0].nvmlReturn == nv.NVML_SUCCESS else None
    if rows := _told(nv.nvmlDeviceGetRemappedRows, device):  # Not on a card with slices.
        return Health(action, bool(rows[2]), bool(rows[3]))
    return Health(action)


def guest(vgpu: int, mdev: str | None) -> Guest:
    # pynvml decodes no text that it returns in a tuple.
    name, kind = _told(nv.nvmlVgpuInstanceGetVmID, vgpu) or (b"", None)
    number = _told(nv.nvmlVgpuInstanceGetType, vgpu)
    driver = _told(nv.nvmlVgpuInstanceGetVmDriverVersion, vgpu) or ""
    licence = _told(nv.nvmlVgpuInstanceGetLicenseInfo_v2, vgpu)
    return Guest(
        mdev=mdev,
        vm=name.decode(errors="replace").lower() if kind == _VM_UUID else None,
        type=None if number is None else f"nvidia-{number}",
        driver=driver if driver[:1].isdecimal() else None,  # Or it says "Not Available".
        licence_state=licence.currentState if licence else None,
    )
