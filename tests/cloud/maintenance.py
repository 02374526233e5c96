"""What the tests of a patched and of a dead host do inside the lab, on the first host."""

import json
import re
import shlex
import subprocess
import sys

from nova_mig.lab import cloud, paths
from tests.cloud.three_hosts import HOSTS
from tests.support import scenarios as s
from tests.support import servers

SIZES = {"1g": s.CLASS_1G, "2g": s.CLASS_2G, "3g": s.CLASS_3G}
FOLDER = paths.COMMON / "maintenance"
PATCHED = FOLDER / "patched"
# In the background, and with no stream that Ansible would wait for.
_START_AGENT = "setsid sh -c 'echo $$ >/run/agent.pid; exec nova-mig-agent' >>/run/agent.log 2>&1 &"
_STOP_AGENT = 'kill "$(cat /run/agent.pid)"'
_REBOOT = f"""
{_STOP_AGENT}
nova-mig-lab reboot
nova-mig boot || true
nova-mig-lab start nova-compute
{_START_AGENT}
"""


def on(host, script):
    command = ["nova-mig-lab", "on", host, "--", "sh", "-ec", script]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def start_agents():
    for host in HOSTS:
        on(host, f"nova-mig install; {_START_AGENT}")
    for name, resource_class in SIZES.items():
        servers.add_flavor(name, resource_class)


def build(size, host):
    def is_offered():
        query = f"resources={SIZES[size]}:1&in_tree={cloud.provider_uuid(host)}"
        return cloud.placement("GET", f"/resource_providers?{query}")["resource_providers"]

    servers.until(is_offered, f"the wait for a {size} on {host}")
    found = servers.build(size, host=host)
    assert found["status"] == "ACTIVE", found
    return found["id"]


def state_of(server):
    """Its host, its status, and the types of its domain's mdevs there."""
    found = servers.show(server)
    host = found["OS-EXT-SRV-ATTR:host"]
    xml = on(host, f"virsh dumpxml {server}")
    mdevs = re.findall(r"<address uuid='([^']+)'", xml)
    kinds = [on(host, f"basename $(readlink /sys/bus/mdev/devices/{m}/mdev_type)") for m in mdevs]
    return host, found["status"], [kind.strip() for kind in kinds]


def write_inventory():
    """Each host's Python is the way there. The site's task fails on a host that is marked."""
    FOLDER.mkdir()
    own = "{{ inventory_hostname }}"
    patch = f"echo {own} >>{PATCHED}; test ! -e {FOLDER}/{own}.fails"
    for name, script in (("patch", patch), ("reboot", _REBOOT)):
        (FOLDER / f"{name}.yml").write_text(
            json.dumps([{"ansible.builtin.shell": f"set -e\n{script}"}])
        )
    hosts = {}
    for host in HOSTS:
        python = FOLDER / f"python-{host}"
        python.write_text(
            f'#!/bin/sh\nexec nova-mig-lab on {host} -- {shlex.quote(sys.executable)} "$@"\n'
        )
        python.chmod(0o755)
        hosts[host] = {"ansible_python_interpreter": str(python)}
    variables = {
        "ansible_connection": "local",
        "nova_mig_maintenance": "driver-580",
        "nova_mig_migrate": "cold",
        "nova_mig_tasks": f"{FOLDER}/patch.yml",
        "nova_mig_reboot_tasks": f"{FOLDER}/reboot.yml",
        "nova_mig_admin_flags": ["--os-cloud=lab"],
        "nova_mig_vacate_flags": ["--parallel=2"],
    }
    own = {
        "localhost": {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
    }
    inventory = {"nova_mig": {"hosts": hosts, "vars": variables}, "ungrouped": {"hosts": own}}
    (FOLDER / "inventory.json").write_text(json.dumps(inventory))


def kill(host):
    """Its nova-compute, its guests and its agent end. Nova is told, which only spares the wait."""
    on(host, f"{_STOP_AGENT}; nova-mig-lab reboot")
    (row,) = servers.api("GET", f"/os-services?binary=nova-compute&host={host}")["services"]
    servers.api("PUT", f"/os-services/{row['id']}", {"forced_down": True})


def enabled_hosts():
    rows = servers.api("GET", "/os-services?binary=nova-compute")["services"]
    return sorted(row["host"] for row in rows if row["status"] == "enabled")
