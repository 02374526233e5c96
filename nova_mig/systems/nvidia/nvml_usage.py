"""Memory and load of running vGPUs. A failure here costs a figure, and never the card."""

import contextlib
import ctypes
import time
from collections.abc import Callable, Iterable
from typing import Any

import pynvml as nv

from nova_mig.model.gpu import Slice, Usage

_SAMPLE_SECONDS = 0.11  # NVML wants more than 100 ms between two samples.


def read(device: object, slices: Iterable[Slice]) -> tuple[Usage, ...]:
    busy = {piece.id: piece.mdev for piece in slices if piece.mdev}
    loads = _attempt(lambda: _loads(device, busy)) or {}
    vgpus = _attempt(lambda: nv.nvmlDeviceGetActiveVgpus(device)) or ()
    return tuple(filter(None, (_usage(vgpu, loads) for vgpu in vgpus)))


def _attempt(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except nv.NVMLError:
        return None


def _usage(vgpu: int, loads: dict[str, float]) -> Usage | None:
    if not (mdev := _attempt(lambda: nv.nvmlVgpuInstanceGetMdevUUID(vgpu).lower())):
        return None
    total = _attempt(lambda: nv.nvmlVgpuTypeGetFramebufferSize(nv.nvmlVgpuInstanceGetType(vgpu)))
    return Usage(mdev, _attempt(lambda: _memory_used(vgpu)), total, loads.get(mdev))


def _memory_used(vgpu: int) -> int:
    """pynvml's own wrapper has 32 bits for this 64-bit figure, so it wraps at 4 GiB."""
    used, call = ctypes.c_ulonglong(), nv._nvmlGetFunctionPointer("nvmlVgpuInstanceGetFbUsage")
    nv._nvmlCheckReturn(call(vgpu, ctypes.byref(used)))
    return used.value


def _loads(device: object, busy: dict[int, str]) -> dict[str, float]:
    """Only Hopper and later can tell the load of a slice."""
    if not busy or not nv.nvmlGpmQueryDeviceSupport(device).isSupportedDevice:
        return {}
    with contextlib.ExitStack() as stack:

        def sample(number: int) -> object:
            buffer = nv.nvmlGpmSampleAlloc()
            stack.callback(nv.nvmlGpmSampleFree, buffer)
            return nv.nvmlGpmMigSampleGet(device, number, buffer)

        earlier = {number: sample(number) for number in busy}
        time.sleep(_SAMPLE_SECONDS)
        loads = {mdev: _load(earlier[number], sample(number)) for number, mdev in busy.items()}
    return {mdev: load for mdev, load in loads.items() if load is not None}


def _load(earlier: object, later: object) -> float | None:
    query = nv.c_nvmlGpmMetricsGet_t(nv.NVML_GPM_METRICS_GET_VERSION, 1, earlier, later)
    query.metrics[0].metricId = nv.NVML_GPM_METRIC_SM_UTIL
    metric = nv.nvmlGpmMetricsGet(query).metrics[0]
    known = metric.nvmlReturn == nv.NVML_SUCCESS and 0 <= metric.value <= 100
    return metric.value / 100 if known else None
