"""Takes a story's events inside the lab, with real Placement, libvirtd and Nova's own update."""

import contextlib
import subprocess
import uuid
from pathlib import Path

import libvirt

from nova_mig.lab import cloud
from nova_mig.lab.scenario import ServerSpec
from nova_mig.model.address import PciAddress
from tests.support import cli, inside
from tests.support import scenarios as s

_PROFILE_INDEX = {"1g.5gb": 0, "2g.10gb": 1, "3g.20gb": 2, "4g.20gb": 3, "7g.40gb": 4}


def _run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


def _url(name):
    (found,) = cloud.placement("GET", f"/resource_providers?name={name}")["resource_providers"]
    return f"/resource_providers/{found['uuid']}", found


def write_options(text):
    inside.OPTIONS.write_text(text)


def run(*words):
    if words == ("agent",):
        return _run("nova-mig-agent", "--once").returncode
    return cli.nova_mig(*words).status


def nova_update():
    return _run("nova-mig-lab", "nova-update").returncode == 0


def nova_restart():
    _run("nova-mig-lab", "restart", "nova-compute").check_returncode()
    return nova_update()


def claim(number, provider, resource_class):
    held = {_url(provider)[1]["uuid"]: resource_class}
    cloud.claim(s.server_id(number), cloud.provider_uuid(s.HOST), held)


def _named():
    with contextlib.closing(libvirt.open("qemu:///system")) as connection:
        return " ".join(domain.XMLDesc() for domain in connection.listAllDomains())


def build(number, parent, kind, has_mdevs):
    """As Nova does, it takes an idle mdev of the parent, or else makes one."""
    server = uuid.UUID(s.server_id(number))
    if not has_mdevs:
        return cloud.add_domains([ServerSpec(server, "running", devices=(PciAddress(parent),))])
    named = _named()
    idle = (key for key, held in inside.mdevs().items() if held == (parent, kind))
    mdev = next((key for key in sorted(idle) if key not in named), None)
    if mdev is None:
        mdev = s.mdev_id(number)
        inside.make_mdev(number, parent, kind)
        _run("mdevctl", "define", "--auto", "-u", mdev).check_returncode()
    return cloud.add_domains([ServerSpec(server, "running", mdevs=(uuid.UUID(mdev),))])


def stop(number):
    if inside.domain(number, "isActive"):
        inside.domain(number, "destroy")


def start(number):
    if not inside.domain(number, "isActive"):
        inside.domain(number, "create")


def delete(number, has_a_domain):
    if has_a_domain:
        stop(number)
        inside.domain(number, "undefine")
    cloud.placement("DELETE", f"/allocations/{s.server_id(number)}")


def label(provider, traits, aggregates):
    for trait in (trait for trait in traits if trait.startswith("CUSTOM_")):
        cloud.placement("PUT", f"/traits/{trait}")
    for part, added in (("traits", traits), ("aggregates", aggregates)):
        url = f"{_url(provider)[0]}/{part}"
        body = cloud.placement("GET", url)
        cloud.placement("PUT", url, {**body, part: sorted({*body[part], *added})})


def reboot(layouts):
    """Takes the slices that the host's own units make on each card that they give its VFs."""
    _run("nova-mig-lab", "reboot").check_returncode()
    for card, layout in layouts.items():
        _run("sriov-manage", "-e", card).check_returncode()
        for name, start in layout:
            inside.make_slice(_PROFILE_INDEX[name], start, card)


def ending(mig_cards):
    """The slices, the vGPUs, how many are defined, and Nova's providers."""
    state = inside.state()
    vgpus = list(state.mdevs.values())
    for path in Path("/sys/bus/pci/devices").glob("*/nvidia/current_vgpu_type"):
        number = path.read_text().strip()
        vgpus += [(path.parents[1].name, f"nvidia-{number}")] if number != "0" else []
    providers = {
        name: (
            {key: (held["total"], held["reserved"]) for key, held in found["inventories"].items()},
            found["allocations"],
            sorted(trait for trait in found["traits"] if trait.startswith("CUSTOM_")),
            sorted(found["aggregates"]),
        )
        for name, found in state.providers.items()
        if found["parent"]
    }
    slices = {card: sorted(inside.slices(card)) for card in mig_cards}
    return slices, sorted(vgpus), len(state.definitions), providers
