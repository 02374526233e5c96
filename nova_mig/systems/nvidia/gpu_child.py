"""The process whose forks call NVIDIA's driver. It never does itself. gpu_calls.py starts it.

It forks for each card of each request, so the others answer unless the one that hangs holds the
driver's global lock. Each fork keeps its card's own lock, so at most one for each card is stuck
there, and loads NVML afresh, so none holds a card open or an old library.
"""

import dataclasses
import gc
import os
import socket
import sys
from dataclasses import dataclass

from nova_mig.errors import NvmlFailure, Unavailable
from nova_mig.model.gpu import Gpu, NvmlInfo, Usage, Vgpu
from nova_mig.model.layout import SlicePosition
from nova_mig.systems.formats import codec
from nova_mig.systems.linux import runtime
from nova_mig.systems.nvidia import sysfs

_MOST_DESCRIPTORS = 253  # The kernel passes no more at once.


@dataclass(frozen=True)
class Request:
    gpus: tuple[Gpu, ...]
    seconds: float
    enabled_types: tuple[str, ...] = ()
    create: Vgpu | None = None
    remove: Vgpu | None = None
    usage: bool = False
    earlier: tuple[NvmlInfo, ...] = ()  # Their profiles and types need not be described again.
    enable_mig: bool = False
    sriov_manage: str | None = None  # Enables VFs with this program.
    add_slice: SlicePosition | None = None
    remove_slice: SlicePosition | None = None


def _serve(request: Request, gpu: Gpu) -> Gpu:
    if request.create:
        sysfs.create(request.create)
    elif request.remove:
        sysfs.remove(request.remove)
    elif request.enable_mig or request.sriov_manage or request.add_slice or request.remove_slice:
        _set_up(request, gpu)
    else:
        return _read(request, gpu)
    return gpu


def _set_up(request: Request, gpu: Gpu) -> None:
    from nova_mig.systems.nvidia import gpu_setup

    if request.sriov_manage:
        gpu_setup.enable_vfs(gpu.address, request.sriov_manage)
    elif request.remove_slice:
        gpu_setup.remove_slice(gpu, request.remove_slice)
    elif request.add_slice:
        gpu_setup.add_slice(gpu.address, request.add_slice)
    else:
        gpu_setup.enable_mig(gpu.address)


def _read(request: Request, gpu: Gpu) -> Gpu:
    from nova_mig.systems.nvidia import nvml, nvml_usage

    names = sysfs.type_names(gpu.vfs[0].address) if gpu.vfs else {}
    with nvml.opened(gpu.address) as device:
        hardware = nvml.read(device, names, request.earlier, vfio=gpu.vfio)
        if gpu.vfio:
            supported = [kind.id for kind in hardware.types]
            vfs = tuple(sysfs.read_vfio(vf.address, supported, mig=hardware.mig) for vf in gpu.vfs)
        else:
            vfs = tuple(sysfs.read_vf(vf.address, request.enabled_types) for vf in gpu.vfs)
        usage: tuple[Usage, ...] = ()
        if request.usage and hardware.open_mdevs:
            usage = nvml_usage.read(device, hardware.slices)
        elif request.usage and hardware.nameless_guests:
            usage = nvml_usage.read_without_mdevs(device, vfs)
    hardware = dataclasses.replace(hardware, usage=usage)
    return dataclasses.replace(gpu, vfs=vfs, hardware=hardware)


def _answer(request: Request, gpu: Gpu) -> Gpu:
    stuck = "an earlier call is still stuck in the driver"
    try:
        with runtime.lock(gpu.address, request.seconds * 0.8, stuck):
            return _serve(request, gpu)
    except NvmlFailure as error:
        return dataclasses.replace(gpu, fault=str(error), nvml_error=error.number)
    except Unavailable as error:
        fault = str(error)
    except OSError as error:
        fault = f"sysfs answers '{error.strerror}'"
    except Exception as error:  # Nobody reads a child's traceback.
        fault = f"reading it raised {type(error).__name__}: {error}"
    return dataclasses.replace(gpu, fault=fault)


def _answer_each(request: Request, pipes: list[int], parent: socket.socket) -> None:
    for gpu in request.gpus:
        pipe = pipes.pop(0)
        if not os.fork():
            try:
                parent.close()
                for other in pipes:
                    os.close(other)
                with open(pipe, "wb") as stream:
                    stream.write(codec.encode(_answer(request, gpu)))
            finally:
                os._exit(0)
        os.close(pipe)
    for _ in request.gpus:
        os.wait()


def main(parent: socket.socket) -> None:
    """A message has a file with the request, and a pipe for each card's answer."""
    from nova_mig.systems.nvidia import gpu_setup, nvml_usage  # noqa: F401  # Once, for all forks.

    gc.freeze()  # Or each fork copies the heap as the collector walks it.
    while descriptors := socket.recv_fds(parent, 1, _MOST_DESCRIPTORS)[1]:
        with open(descriptors[0], "rb") as stream:
            request = codec.decode(stream.read(), Request)
        _answer_each(request, descriptors[1:], parent)
        parent.send(b".")


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
