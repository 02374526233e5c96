"""Functions that run inside the lab. They read the host without any of nova-mig's own code."""

import contextlib
import ctypes
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import libvirt
import pynvml as nv

from nova_mig.errors import BadInput
from nova_mig.lab import cloud, paths
from nova_mig.model.address import PciAddress
from tests.support import scenarios as s

MDEVS = Path("/sys/bus/mdev/devices")
OPTIONS = Path("/etc/nova-mig/nova-mig.conf")


@dataclass
class State:
    providers: dict  # By name.
    mdevs: dict  # UUID to (VF, type).
    definitions: set

    def of(self, vf):
        return self.providers.get(name(vf))

    def on(self, vf):
        return next((uuid for uuid, (parent, _) in self.mdevs.items() if parent == vf), None)

    def free_on(self, vf):
        return sum(_free(self.of(vf)).values())

    @property
    def free(self):
        children = (p for key, p in self.providers.items() if key.startswith(f"{s.HOST}_"))
        return dict(sum(map(_free, children), Counter()))


def _free(provider):
    used = len(provider["allocations"])
    return +Counter(
        {k: v["total"] - v["reserved"] - used for k, v in provider["inventories"].items()}
    )


def name(vf):
    return f"{s.HOST}_{PciAddress(vf).libvirt_name}"


def _url(vf):
    return f"/resource_providers/{cloud.provider_uuid(name(vf))}"


def state():
    """The agent may be at work, so it is read until nothing has changed during a look."""
    for _ in range(100):
        listed, on_host = before = _generations_and_mdevs()
        with contextlib.suppress(BadInput):  # A provider was deleted after it had been listed.
            providers = {found["name"]: _provider(found) for found in listed}
            if _generations_and_mdevs() == before:
                return State(providers, *on_host)
    raise AssertionError(f"the host never rests: {before}")


def _generations_and_mdevs():
    listed = cloud.placement("GET", "/resource_providers")["resource_providers"]
    return listed, (mdevs(), {path.name for path in Path("/etc/mdevctl.d").glob("*:*/*")})


def _provider(found):
    url = f"/resource_providers/{found['uuid']}"
    return {
        "parent": found["parent_provider_uuid"],
        "allocations": sorted(cloud.placement("GET", f"{url}/allocations")["allocations"]),
        **{
            part: cloud.placement("GET", f"{url}/{part}")[part]
            for part in ("inventories", "aggregates", "traits")
        },
    }


def mdevs():
    """One that goes while it is being read is left out."""
    found = {}
    for path in MDEVS.iterdir():
        with contextlib.suppress(FileNotFoundError):
            kind = os.path.basename(os.readlink(path / "mdev_type"))
            found[path.name] = os.readlink(path).split("/")[-2], kind
    return found


def is_fenced(vf):
    inventories = cloud.placement("GET", f"{_url(vf)}/inventories")["inventories"]
    return all(held["reserved"] == held["total"] for held in inventories.values())


def offer(vf, resource_class):
    """Writes the inventory as Nova does when its cache expires, which undoes any fence."""
    generation = cloud.placement("GET", _url(vf))["generation"]
    inventories = {resource_class: {"total": 1, "max_unit": 1}}
    body = {"resource_provider_generation": generation, "inventories": inventories}
    cloud.placement("PUT", f"{_url(vf)}/inventories", body)


def land(vf, resource_class, number=9):
    """A claim slips through a fence that Nova has just undone."""
    offer(vf, resource_class)
    held = {cloud.provider_uuid(name(vf)): resource_class}
    cloud.claim(s.server_id(number), cloud.provider_uuid(s.HOST), held)


def requests():
    """Those that Placement has served since the last call."""
    cloud.placement("GET", "/")  # Its one worker logs a request before it takes the next.
    lines = paths.PLACEMENT_LOG.read_text().replace("\0", "").splitlines()
    os.truncate(paths.PLACEMENT_LOG, 0)
    return [line for line in lines if line.split()[1] != "/"]


def set_options(groups="", **options):
    lines = "".join(f"{key} = {value}\n" for key, value in options.items())
    OPTIONS.write_text(f"[DEFAULT]\n{lines}{groups}")


def edit_nova_conf(old, new):
    text = paths.NOVA_CONF.read_text()
    assert old in text
    paths.NOVA_CONF.write_text(text.replace(old, new))


def domain(number, method):
    with contextlib.closing(libvirt.open("qemu:///system")) as connection:
        return getattr(connection.lookupByUUIDString(s.server_id(number)), method)()


def make_mdev(number, vf, kind):
    Path(f"/sys/class/mdev_bus/{vf}/mdev_supported_types/{kind}/create").write_text(
        s.mdev_id(number)
    )


def remove_mdev(uuid):
    (MDEVS / uuid / "remove").write_text("1")


def _instances(device):
    for index in range(nv.NVML_GPU_INSTANCE_PROFILE_COUNT):
        with contextlib.suppress(nv.NVMLError):
            profile = nv.nvmlDeviceGetGpuInstanceProfileInfo(device, index)
            handles, count = (nv.c_nvmlGpuInstance_t * 8)(), ctypes.c_uint()
            nv.nvmlDeviceGetGpuInstances(device, profile.id, handles, ctypes.byref(count))
            for handle in handles[: count.value]:
                yield profile, nv.nvmlGpuInstanceGetInfo(handle).placement.start, handle


@contextlib.contextmanager
def nvml(gpu=s.GPU):
    nv.nvmlInit()
    try:
        yield nv.nvmlDeviceGetHandleByPciBusId(gpu.encode())
    finally:
        nv.nvmlShutdown()


def slices(gpu=s.GPU):
    with nvml(gpu) as device:
        found = sorted((start, profile.name) for profile, start, _ in _instances(device))
    return [f"{name.removeprefix('MIG ')}@{start}" for start, name in found]


def multiprocessors(gpu=s.GPU):
    """Those of each slice's compute instance, by the slice's start."""
    found = {}
    with nvml(gpu) as device:
        for _, start, handle in _instances(device):
            for index in range(nv.NVML_COMPUTE_INSTANCE_PROFILE_COUNT):
                with contextlib.suppress(nv.NVMLError):
                    info = nv.nvmlGpuInstanceGetComputeInstanceProfileInfo(handle, index, 0, 1)
                    items, count = (nv.c_nvmlComputeInstance_t * 8)(), ctypes.c_uint()
                    nv.nvmlGpuInstanceGetComputeInstances(handle, index, items, ctypes.byref(count))
                    found.update({start: info.multiprocessorCount} if count.value else {})
    return found


def make_slice(index, start, gpu=s.GPU):
    """As nvidia-smi mig -cgi -C does. Takes NVML's index of a plain profile: 0 is 1g."""
    with nvml(gpu) as device:
        profile = nv.nvmlDeviceGetGpuInstanceProfileInfo(device, index)
        place = ctypes.byref(nv.c_nvmlGpuInstancePlacement_t(start, 0))
        handle = nv.nvmlDeviceCreateGpuInstanceWithPlacement(device, profile.id, place)
        nv.nvmlGpuInstanceCreateComputeInstance(handle, index)
