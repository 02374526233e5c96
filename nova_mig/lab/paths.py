"""Where things are inside the lab."""

import os
import sys
from pathlib import Path

from nova_mig.errors import BadInput

ROOT = Path("/run/nova-mig-lab")
SCENARIO = ROOT / "scenario.json"
SYSFS = ROOT / "sys"
NVML_SOCKET = ROOT / "nvml.sock"
CONTROL_SOCKET = ROOT / "control.sock"
LIBRARIES = ROOT / "lib"
OLD_LIBVIRT = LIBRARIES / "old_libvirt.so"
PROGRAMS = ROOT / "bin"
EMULATOR = ROOT / "qemu"
NOVA_PREFIX = ROOT / "nova"
AT_NOVAS_START = ROOT / "at-novas-start"  # What the running stand-in's PCI tracker would know.
NOVA_CONF = Path("/etc/nova/nova.conf")
PLACEMENT_URL = "http://127.0.0.1:8778"
GUARDED_PLACEMENT_URL = "http://127.0.0.1:8779"  # The same database, behind Keystone.
COMPUTE_URL = "http://127.0.0.1:8774/v2.1"  # In the catalog. Only a cloud serves Nova there.
GLANCE_URL = "http://127.0.0.1:9292"
NEUTRON_URL = "http://127.0.0.1:9696"
RABBIT_PORT = 5672
COMMON = ROOT / "common"  # The one folder that all hosts of a cloud see.
INSTANCES = COMMON / "instances"
SOCKET_PROXY = "/lib/systemd/systemd-socket-proxyd"
CLOUDS = ROOT / "clouds.yaml"
KEYSTONE_URL = "http://127.0.0.1:5000"
MYSQL_SOCKET = ROOT / "mysql.sock"
# OpenStack's services can come from another environment, whose libraries then need not suit ours.
SERVICE_PYTHON = os.environ.get("NOVA_MIG_LAB_PYTHON", sys.executable)
DEBUG_VARIABLE = "NOVA_MIG_LAB_DEBUG"  # It carries --debug into the namespaces.
PLACEMENT_LOG = ROOT / "placement-requests.log"


def require_lab() -> None:
    """Keeps the lab's tools away from a real host's Nova, libvirt and Placement."""
    if not SCENARIO.exists():
        raise BadInput("this works only inside the lab. Use nova-mig-lab run SCENARIO -- COMMAND.")
