"""The real nova-compute of a host in a cloud."""

from pathlib import Path

from nova_mig.lab import paths
from nova_mig.lab.services import Service
from nova_mig.lab.stack import control

_BIN = Path(paths.SERVICE_PYTHON).parent
PROGRAM = _BIN / "nova-compute"

# Every host has the same my_ip and the same folder for disks. Nova takes that for shared
# storage, and so migrates a server without ssh.
CONF = f"""{control.COMMON_CONF}
[DEFAULT]
my_ip = 127.0.0.1
instances_path = {paths.INSTANCES}
update_resources_interval = 10
periodic_fuzzy_delay = 0
cpu_allocation_ratio = 128
manager_shutdown_timeout = 1
shutdown_timeout = 1
default_log_levels = nova.service=DEBUG, amqp=WARN, keystoneauth=WARN, stevedore=WARN
[oslo_concurrency]
lock_path = {paths.NOVA_PREFIX}
[libvirt]
cpu_mode = none
images_type = raw
# The disks are in memory, where QEMU guesses the wrong alignment for direct I/O.
disk_cachemodes = file=writeback
[vnc]
enabled = false
[nova_sys_admin]
helper_command = {_BIN}/privsep-helper --config-file {paths.NOVA_CONF}
"""


def _takes_calls() -> bool:
    """It says this, at debug level, once its first update is done and its queues are open."""
    return "Join ServiceGroup membership" in SERVICE.said()


SERVICE = Service("nova-compute", (str(PROGRAM),), _takes_calls)
