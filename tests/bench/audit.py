"""nova-mig audit against the raw reads that it needs, and its start against its dependencies."""

import contextlib
import ctypes
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import libvirt
import pynvml as nv
import requests

from nova_mig.lab import paths
from nova_mig.lab.fixture import LabFixture
from tests.bench import hosts
from tests.support import cli, inside
from tests.support import scenarios as s

RUNS = 7
# The process that asks the cards starts once too.
_CHILDS = [f"nova_mig.systems.nvidia.{name}" for name in ("gpu_child", "gpu_setup", "nvml_usage")]
_CHILDS_DEPENDENCIES = ["msgspec", "pynvml", "tenacity"]
_LIST_MODULES = """
import sys
from nova_mig.cmd.main import main
main(["audit"])
print(*(name for name, module in list(sys.modules.items()) if getattr(module, "__spec__", None)
    and module.__spec__.name == name))
"""


def timed(command, status=0):
    """Seconds, the peak resident megabytes of it or of any child, and its output."""
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, result, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(result) == status, (command, output)
    return time.monotonic() - start, usage.ru_maxrss * 1024 / 1e6, output


def _read_a_card(address):
    with inside.nvml(address) as device:
        for index in range(nv.NVML_GPU_INSTANCE_PROFILE_COUNT):
            with contextlib.suppress(nv.NVMLError):
                profile = nv.nvmlDeviceGetGpuInstanceProfileInfo(device, index)
                places, count = (nv.c_nvmlGpuInstancePlacement_t * 8)(), ctypes.c_uint(8)
                nv.nvmlDeviceGetGpuInstancePossiblePlacements(
                    device, profile.id, places, ctypes.byref(count)
                )
        for kind in nv.nvmlDeviceGetSupportedVgpus(device):
            nv.nvmlVgpuTypeGetName(kind)
            nv.nvmlVgpuTypeGetGpuInstanceProfileId(kind)
        nv.nvmlDeviceGetActiveVgpus(device)
    inside.multiprocessors(address)
    for link in Path("/sys/bus/pci/devices", address).glob("virtfn*"):
        types = Path("/sys/class/mdev_bus", link.readlink().name, "mdev_supported_types")
        os.listdir(types)
        (types / s.TYPE_1G / "available_instances").read_text()


def raw_reads(urls):
    """One after another, with no check and no deadline."""
    start = time.monotonic()
    for address in hosts.CARDS:
        _read_a_card(address)
    inside.mdevs()
    with contextlib.closing(libvirt.open("qemu:///system")) as connection:
        mdevs = map(connection.nodeDeviceLookupByName, connection.listDevices("mdev"))
        for found in (*connection.listAllDomains(), *mdevs):
            found.XMLDesc()
    headers = {"X-Auth-Token": "admin", "OpenStack-API-Version": "placement 1.37"}
    for url in urls:
        requests.get(paths.PLACEMENT_URL + url, headers=headers, timeout=60).json()
    return time.monotonic() - start


def audit_once_started():
    start = time.monotonic()
    assert cli.nova_mig("audit").status == 3
    return time.monotonic() - start


def importing(names):
    return timed([sys.executable, "-Wignore", "-c", f"for n in {names!r}: __import__(n)"])[0]


def _least(first, second):
    """By turns, so that both meet the same load. That only ever adds time."""
    return map(min, zip(*((first(), second()) for _ in range(RUNS)), strict=True))


def _requests(lab, status):
    lab.call(inside.requests)
    megabytes = lab.call(timed, ["nova-mig", "audit"], status)[1]
    return len(lab.call(inside.requests)), megabytes


def measure():
    with LabFixture(hosts.eight_cards()) as lab:
        urls = re.findall(r"Placement: GET (\S+)", lab.run("nova-mig", "audit", "--debug").stderr)
        many, megabytes = _requests(lab, 3)
        assert len(urls) == many, urls
        raw, ours = _least(lambda: lab.call(raw_reads, urls), lambda: lab.call(audit_once_started))
        every = lab.run(sys.executable, "-c", _LIST_MODULES).stdout.splitlines()[-1].split()
        every.insert(0, "oslo_config.cfg")  # Its parts cannot be imported first.
        foreign = [name for name in every if not name.startswith("nova_mig")]
        bare, whole = _least(
            lambda: lab.call(importing, foreign) + lab.call(importing, _CHILDS_DEPENDENCIES),
            lambda: lab.call(importing, every) + lab.call(importing, _CHILDS),
        )
    with LabFixture(hosts.eight_cards(mapped=2)) as lab:
        few = _requests(lab, 0)[0]
    yield (
        ours <= 1.5 * raw,
        f"audit: {ours:.2f} s, {ours / raw:.2f} times the {raw:.2f} s of raw reads (target 1.5)",
    )
    yield (
        whole <= 2 * bare,
        f"start: {whole:.2f} s, {whole / bare:.2f} times the {bare:.2f} s of the dependencies "
        "(target 2)",
    )
    yield megabytes < 150, f"audit: {megabytes:.0f} MB at its peak (target 150)"
    yield many <= few, f"audit: {few:g} requests with 8 idle VFs, {many:g} with 120"
