"""Memory and load of running vGPUs. A failure here costs a figure, and never the card."""

import contextlib
import ctypes
import functools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pynvml as nv

from nova_mig.model.gpu import Slice, Usage, VgpuParent

_SAMPLE_SECONDS = 0.11  # NVML wants more than 100 ms between two samples.


def read(device: object, slices: Iterable[Slice]) -> tuple[Usage, ...]:
    busy = {piece.id: piece.mdev for piece in slices if piece.mdev}
    uuids = _running(device, lambda vgpu: nv.nvmlVgpuInstanceGetMdevUUID(vgpu).lower())
    return _usages(device, uuids, busy)


def read_without_mdevs(device: object, vfs: Sequence[VgpuParent]) -> tuple[Usage, ...]:
    """NVML names no VF there. A slice tells which one it is, unless it carries several."""
    carried = Counter(vf.slice_id for vf in vfs)
    alone = {
        vf.slice_id: str(vf.address)
        for vf in vfs
        if vf.slice_id is not None and carried[vf.slice_id] == 1
    }
    names = _running(device, lambda vgpu: alone.get(nv.nvmlVgpuInstanceGetGpuInstanceId(vgpu)))
    return _usages(device, names, {key: vf for key, vf in alone.items() if vf in names.values()})


def _running(device: object, name_of: Callable[[int], str | None]) -> dict[int, str]:
    vgpus = _attempt(lambda: nv.nvmlDeviceGetActiveVgpus(device)) or ()
    return {vgpu: name for vgpu in vgpus if (name := _attempt(functools.partial(name_of, vgpu)))}


def _usages(device: object, names: dict[int, str], busy: dict[int, str]) -> tuple[Usage, ...]:
    """Takes the name of each running vGPU by its handle, and by the ID of its slice."""
    loads = _attempt(lambda: _loads(device, busy)) or {}
    return tuple(_usage(vgpu, name, loads.get(name)) for vgpu, name in names.items())


def _attempt(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except nv.NVMLError:
        return None


def _usage(vgpu: int, name: str, load: float | None) -> Usage:
    total = _attempt(lambda: nv.nvmlVgpuTypeGetFramebufferSize(nv.nvmlVgpuInstanceGetType(vgpu)))
    return Usage(name, _attempt(lambda: _memory_used(vgpu)), total, load)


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
