"""Servers on the lab's real cloud, through Nova's API. For use inside the lab."""

import functools
import re
import socket
import subprocess
import time
from pathlib import Path

from nova_mig.lab import keystone, paths
from nova_mig.lab.cloud import placement

_session = functools.cache(keystone.session)


def api(method, path, body=None, **more):
    headers = {"OpenStack-API-Version": "compute 2.95"}
    reply = _session().request(paths.COMPUTE_URL + path, method, json=body, headers=headers, **more)
    return reply.json() if reply.content else None


def until(condition, what, seconds=240):
    """The limit only ends a test that has failed."""
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, f"no end to {what}"
        time.sleep(0.5)
    return result


def add_flavor(name, resource_class=None, disk=0):
    fields = {"id": name, "name": name, "ram": 64, "vcpus": 1, "disk": disk}
    api("POST", "/flavors", {"flavor": fields})
    if resource_class:
        specs = {f"resources:{resource_class}": "1"}
        api("POST", f"/flavors/{name}/os-extra_specs", {"extra_specs": specs})


@functools.cache
def image():
    return _session().get(f"{paths.GLANCE_URL}/v2/images").json()["images"][0]["id"]


def launch(flavor, hints=None, **more):
    fields = {"name": flavor, "flavorRef": flavor, "imageRef": image(), "networks": "none"}
    body = {"server": {**fields, **more}, "os:scheduler_hints": hints or {}}
    return api("POST", "/servers", body)["server"]["id"]


def show(server):
    return api("GET", f"/servers/{server}")["server"]


def settled(server):
    def look():
        found = show(server)
        return found if found["status"] != "BUILD" and not found["OS-EXT-STS:task_state"] else None

    return until(look, f"the task of {server}")


def _hosts_are_up():
    services = api("GET", "/os-services?binary=nova-compute")["services"]
    return all(service["state"] == "up" for service in services)


def build(flavor, **more):
    # After a long stop, a nova-compute takes calls 5 s before the scheduler hears of it.
    until(_hosts_are_up, "the wait for each host's heartbeat")
    return settled(launch(flavor, **more))


def act(server, action, arguments=None):
    api("POST", f"/servers/{server}/action", {action: arguments})
    return settled(server)


def delete(*servers):
    """Returns those that ended in ERROR instead, as Nova shows them."""
    for server in servers:
        api("DELETE", f"/servers/{server}")

    def ended(server):
        found = api("GET", f"/servers/{server}", raise_exc=False).get("server")
        stuck = found and found["status"] == "ERROR" and not found["OS-EXT-STS:task_state"]
        return [found] if stuck or not found else None

    endings = [until(functools.partial(ended, server), "a delete")[0] for server in servers]
    return list(filter(None, endings))


def errors(server):
    """Each failed event in the server's history, also those that Nova got over by trying again."""
    path = f"/servers/{server}/os-instance-actions"
    return [
        f"{action['action']}: {event['event']}: {event.get('details')}"
        for action in api("GET", path)["instanceActions"]
        for event in api("GET", f"{path}/{action['request_id']}")["instanceAction"]["events"]
        if event["result"] == "Error"
    ]


def on(host, *command):
    return subprocess.run(
        ["nova-mig-lab", "on", host, "--", *command], capture_output=True, text=True
    )


def mdevs(found):
    """The VF of each mdev that the server's running domain has, by UUID."""
    script = """
        virsh list --uuid | grep -q $0 || exit 0
        for mdev in $(virsh dumpxml $0 | sed -n "s/.*<address uuid='\\(.*\\)'.*/\\1/p"); do
            readlink -e /sys/bus/mdev/devices/$mdev
        done"""
    host, command = found["OS-EXT-SRV-ATTR:host"], ["sh", "-ec", script, found["id"]]
    here = host == socket.gethostname()  # It saves a start of Python, in each of many builds.
    done = subprocess.run(command, capture_output=True, text=True) if here else on(host, *command)
    assert done.returncode == 0, done.stderr
    return {uuid: vf for vf, uuid in re.findall(r"([^/]+)/([^/\s]+)$", done.stdout, re.M)}


def allocated_vfs(server):
    providers = placement("GET", f"/allocations/{server}")["allocations"]
    names = (placement("GET", f"/resource_providers/{uuid}")["name"] for uuid in providers)
    parts = (re.search(r"_pci_(\w{4})_(\w\w)_(\w\w)_(\w)$", name) for name in names)
    return sorted("{}:{}:{}.{}".format(*found.groups()) for found in parts if found)


def has_its_gpu(found):
    """Whether its guest runs on the VF that Placement gave it, and has one if its flavor asks."""
    specs = found["flavor"]["extra_specs"]
    wanted = sum(key.startswith("resources") and "COMPUTE_UNITS" not in key for key in specs)
    vfs = sorted(mdevs(found).values())
    return len(vfs) == wanted and vfs == allocated_vfs(found["id"])


def vfs_and_types(found):
    """Without mdevs: the VFs of the server's running domain, each with its vGPU's type."""
    xml = subprocess.check_output(["virsh", "dumpxml", found["id"]], text=True)
    place = r"<source>\s*<address domain='0x(\w+)' bus='0x(\w+)' slot='0x(\w+)' function='0x(\w)'"
    vfs = ("{}:{}:{}.{}".format(*parts) for parts in re.findall(place, xml))
    files = {vf: Path(f"/sys/bus/pci/devices/{vf}/nvidia/current_vgpu_type") for vf in vfs}
    return {vf: f"nvidia-{path.read_text().strip()}" for vf, path in files.items()}


def offered(resource_class):
    placement("PUT", f"/resource_classes/{resource_class}")  # Nova may not have needed it yet.
    query = f"/allocation_candidates?resources={resource_class}:1"
    return len(placement("GET", query)["allocation_requests"])
