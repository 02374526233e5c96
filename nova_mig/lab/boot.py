"""Brings a host up, in the order in which its parts need each other."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nova_mig.lab import (
    cache,
    cloud,
    hardware,
    install,
    keystone,
    libvirtd,
    modular,
    mysql,
    paths,
    sandbox,
    services,
)
from nova_mig.lab.scenario import Scenario
from nova_mig.lab.stack import compute, control, databases, hosts

_MYSQL_THREADS = 8  # Only there do requests really run side by side.
_PLACEMENT_DB = paths.ROOT / "placement.db"


def alone(scenario: Scenario) -> None:
    if scenario.database == "mysql":
        mysql.start()
        install.placement(mysql.url("placement"), workers=_MYSQL_THREADS)
    else:
        install.placement(f"sqlite:///{_PLACEMENT_DB}", workers=1, migrates=not _recall_tables())
    _install_host(scenario)
    services.PLACEMENT.start()
    if scenario.keystone:
        keystone.configure()
        keystone.recall_or_migrate()
        credentials = keystone.start(scenario.keystone)
        install.clouds({"auth": keystone.ADMIN})
    else:
        token = {"endpoint": paths.PLACEMENT_URL, "token": "admin"}
        credentials = keystone.lines({"auth_type": "admin_token", **token})
        install.clouds({"auth_type": "admin_token", "auth": token})
    _start_libvirt(scenario, credentials)
    with ThreadPoolExecutor(1) as pool:
        guests = pool.submit(_start_guests, scenario)
        if scenario.database == "sqlite":
            services.PLACEMENT.wait()
            cache.fill(_tables(), lambda: shutil.copy(_PLACEMENT_DB, _tables()))
        _fill_placement(scenario)
    guests.result()
    if scenario.nova_compute:
        services.STAND_IN.start()
    _set_faults(scenario)


def first_of_a_cloud(scenario: Scenario) -> None:
    """It also runs the control plane."""
    keystone.configure()
    control.configure()
    control.start_rabbit()
    _install_host(scenario)
    databases.start()
    install.placement(mysql.url("placement"), workers=_MYSQL_THREADS)
    services.PLACEMENT.start()
    credentials = keystone.start("password", caches_tokens=True)
    install.clouds({"auth": keystone.ADMIN})
    _start_libvirt(scenario, credentials)
    _fill_placement(scenario)
    control.start_conductor()
    hosts.let_start()
    libvirtd.LIBVIRT.wait()
    compute.SERVICE.start()
    control.open_up()
    compute.SERVICE.wait()
    for further in scenario.further_hosts:
        hosts.wait_for(further.host)
    control.discover_hosts()
    _set_faults(scenario)


def further_in_a_cloud(scenario: Scenario) -> None:
    _install_host(scenario)
    install.clouds({"auth": keystone.ADMIN})
    _start_libvirt(scenario, keystone.NOVA_CREDENTIALS)
    hosts.reach_the_first()
    libvirtd.LIBVIRT.wait()
    compute.SERVICE.start()
    compute.SERVICE.wait()
    _set_faults(scenario)


def _tables() -> Path:
    return cache.place("placement", cache.release_of(paths.SERVICE_PYTHON, "openstack_placement"))


def _recall_tables() -> bool:
    """Whether Placement has the empty tables that it made in an earlier lab."""
    if kept := cache.is_filled(_tables()):
        shutil.copy(_tables() / _PLACEMENT_DB.name, _PLACEMENT_DB)
    return kept


def _install_host(scenario: Scenario) -> None:
    sandbox.replace_meminfo(scenario.memory.total_mib, scenario.memory.used_mib)
    services.HARDWARE.start()
    install.sriov_manage()
    install.vgpu_manager()
    services.VGPU_MANAGER.start()
    install.libvirt(hot_plug=scenario.cloud)
    if scenario.libvirt == "modular":
        modular.put_in_place()
    libvirtd.recall_qemu()
    if scenario.libvirt == "6.0":
        install.old_libvirt()
    install.nvml(scenario)


def _start_libvirt(scenario: Scenario, credentials: str) -> None:
    install.nova(scenario, cloud.provider_uuid(scenario.host), credentials)
    cloud.write_definitions(scenario)
    services.HARDWARE.wait()
    sandbox.replace_sys()
    libvirtd.LIBVIRT.start()


def _start_guests(scenario: Scenario) -> None:
    libvirtd.LIBVIRT.wait()
    libvirtd.remember_qemu()
    cloud.add_domains(scenario.servers)


def _fill_placement(scenario: Scenario) -> None:
    services.PLACEMENT.wait()
    cloud.fill_placement(scenario)
    for other in scenario.others:
        cloud.fill_placement(other)


def _set_faults(scenario: Scenario) -> None:
    for gpu in scenario.gpus:
        if gpu.fault:
            hardware.request("fault", gpu.address, gpu.fault).close()
