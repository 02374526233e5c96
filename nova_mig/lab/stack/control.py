"""The control plane: RabbitMQ, Glance, nova-api, nova-conductor and nova-scheduler."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from nova_mig.lab import cache, keystone, mysql, paths, sandbox, services
from nova_mig.lab.services import Service
from nova_mig.lab.stack import programs

_BIN = Path(paths.SERVICE_PYTHON).parent
_FOLDER = paths.ROOT / "control"
NOVA_CONF, _GLANCE_CONF = _FOLDER / "nova.conf", _FOLDER / "glance-api.conf"
_EPMD_PORT = 4369
_IMAGE_BYTES = 1 << 20
# Nova's default ones, and the one that cards without mdevs need.
_FILTERS = (
    *("ComputeFilter", "ComputeCapabilitiesFilter", "ImagePropertiesFilter"),
    *("ServerGroupAntiAffinityFilter", "ServerGroupAffinityFilter", "PciPassthroughFilter"),
)
_AS_ADMIN = keystone.lines({"auth_type": "password", **keystone.ADMIN})
_UNSCOPED = {key: value for key, value in keystone.ADMIN.items() if not key.startswith("project")}
_AS_SYSTEM = keystone.lines({"auth_type": "password", **_UNSCOPED, "system_scope": "all"})
# Nova asks for these by name. A class without a registered limit has none.
_LIMITED = ("servers", "class:VCPU", "class:MEMORY_MB", "class:DISK_GB")

# What the control plane and each nova-compute have in common.
COMMON_CONF = f"""
[DEFAULT]
transport_url = rabbit://guest:guest@127.0.0.1:{paths.RABBIT_PORT}/
[glance]
endpoint_override = {paths.GLANCE_URL}
[neutron]
endpoint_override = {paths.NEUTRON_URL}
{_AS_ADMIN}"""


def nova_api() -> Any:
    del sys.argv[1:]  # Nova would read gunicorn's flags as its own.
    from nova.wsgi.osapi_compute import application

    return application


def configure() -> None:
    _FOLDER.mkdir()
    NOVA_CONF.write_text(f"""{COMMON_CONF}
[DEFAULT]
host = controller
state_path = {_FOLDER}
allow_resize_to_same_host = true
[oslo_concurrency]
lock_path = {_FOLDER}
[api_database]
connection = {mysql.url("nova_api")}
[database]
connection = {mysql.url("nova")}
[conductor]
workers = 1
[scheduler]
workers = 1
[filter_scheduler]
pci_in_placement = true
enabled_filters = {",".join(_FILTERS)}
[quota]
driver = nova.quota.UnifiedLimitsDriver
[oslo_limit]
endpoint_service_type = compute
endpoint_interface = public
{_AS_SYSTEM}
[placement]
{_AS_ADMIN}
[keystone_authtoken]
{_AS_ADMIN}""")
    _GLANCE_CONF.write_text(f"""
[DEFAULT]
enabled_backends = file:file
[database]
connection = {mysql.url("glance")}
[glance_store]
default_backend = file
[file]
filesystem_store_datadir = {_FOLDER}/images
[image_format]
require_image_format_match = false
[paste_deploy]
flavor = keystone
config_file = {programs.glance()}/etc/glance/glance-api-paste.ini
[keystone_authtoken]
{_AS_ADMIN}""")


def _nova_manage(*words: str) -> None:
    sandbox.call(_BIN / "nova-manage", f"--config-file={NOVA_CONF}", *words)


def releases() -> list[object]:
    """What the migrated databases depend on."""
    return [
        cache.release_of(paths.SERVICE_PYTHON, "nova"),
        cache.release_of(programs.glance() / "bin/python", "glance"),
        COMMON_CONF,
    ]


def migrate() -> None:
    for name in ("glance", "nova", "nova_api", "nova_cell0"):
        mysql.create(name)
    glance = (programs.glance() / "bin/glance-manage", f"--config-file={_GLANCE_CONF}")
    with ThreadPoolExecutor() as pool:
        syncing = pool.submit(sandbox.call, *glance, "db", "sync")
        _nova_manage("api_db", "sync")
        _nova_manage("cell_v2", "map_cell0", "--database_connection", mysql.url("nova_cell0"))
        _nova_manage("cell_v2", "create_cell", "--name", "cell1")
        _nova_manage("db", "sync")
        syncing.result()


def start_rabbit() -> None:
    # An unpacked Erlang does not start its own port mapper.
    epmd = Service("epmd", ("epmd",), lambda: services.listens(_EPMD_PORT))
    epmd.start()
    epmd.wait()
    _rabbit().start()


def _rabbit() -> Service:
    settings = {
        "HOME": _FOLDER,
        "RABBITMQ_MNESIA_BASE": _FOLDER,
        "RABBITMQ_LOG_BASE": _FOLDER,
        "RABBITMQ_ENABLED_PLUGINS_FILE": _FOLDER / "plugins",
        "RABBITMQ_NODENAME": "rabbit@localhost",
        # One scheduler that never spins: the lab shares few cores among many services.
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
    }
    server = programs.unpacked() / "usr/lib/rabbitmq/bin/rabbitmq-server"
    variables = (f"{name}={value}" for name, value in settings.items())
    command = ("env", f"--chdir={_FOLDER}", *variables, str(server))
    return Service("rabbit", command, lambda: services.listens(paths.RABBIT_PORT))


def _worker(name: str, binary: str) -> Service:
    def has_registered() -> bool:
        return bool(mysql.rows("nova", "SELECT id FROM services WHERE `binary` = %s", binary))

    return Service(name, (str(_BIN / binary), f"--config-file={NOVA_CONF}"), has_registered)


def start_conductor() -> None:
    """Returns once a nova-compute can start, which loses 10 s if the conductor is not there."""
    _rabbit().wait()
    conductor = _worker("conductor", "nova-conductor")
    conductor.start()
    conductor.wait()


NOVA_API = services.wsgi(
    "nova-api",
    "nova_mig.lab.stack.control:nova_api()",
    paths.COMPUTE_URL.removesuffix("/v2.1"),
    f"--env=OS_NOVA_CONFIG_DIR={_FOLDER}",
    f"--env=OS_NOVA_CONFIG_FILES={_BIN.parent}/etc/nova/api-paste.ini;nova.conf",
)


def _apis() -> list[Service]:
    return [
        NOVA_API,
        services.wsgi(
            "glance",
            "glance.wsgi.api:application",
            paths.GLANCE_URL,
            f"--env=OS_GLANCE_CONFIG_DIR={_FOLDER}",
            python=str(programs.glance() / "bin/python"),
        ),
        services.wsgi("neutron", "nova_mig.lab.stack.neutron:application", paths.NEUTRON_URL),
        _worker("scheduler", "nova-scheduler"),
    ]


def open_up() -> None:
    """Starts the rest, and gives the cloud its catalog and its image."""
    apis = _apis()
    for service in apis:
        service.start()
    keystone.register("image", paths.GLANCE_URL)
    keystone.register("network", paths.NEUTRON_URL)
    keystone.register_limits(dict.fromkeys(_LIMITED, 10**9))
    for service in apis:
        service.wait()
    admin, images = keystone.session(), f"{paths.GLANCE_URL}/v2/images"
    fields = {"name": "blank", "disk_format": "raw", "container_format": "bare"}
    image = admin.post(images, json={**fields, "visibility": "public"}).json()["id"]
    octets = {"Content-Type": "application/octet-stream"}
    admin.put(f"{images}/{image}/file", data=bytes(_IMAGE_BYTES), headers=octets)


def discover_hosts() -> None:
    _nova_manage("cell_v2", "discover_hosts")
