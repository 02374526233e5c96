"""Brings a host up, in the order in which its parts need each other."""

from nova_mig.lab import cloud, hardware, install, keystone, mysql, paths, sandbox, services
from nova_mig.lab.scenario import Scenario
from nova_mig.lab.stack import compute, control, databases, hosts

_MYSQL_THREADS = 8  # Only there do requests really run side by side.


def alone(scenario: Scenario) -> None:
    if scenario.database == "mysql":
        mysql.start()
        install.placement(mysql.url("placement"), workers=_MYSQL_THREADS)
    else:
        install.placement(f"sqlite:///{paths.ROOT}/placement.db", workers=1)
    services.PLACEMENT.start()
    _install_host(scenario)
    if scenario.keystone:
        keystone.configure()
        keystone.migrate()
        credentials = keystone.start(scenario.keystone)
        install.clouds({"auth": keystone.ADMIN})
    else:
        token = {"endpoint": paths.PLACEMENT_URL, "token": "admin"}
        credentials = keystone.lines({"auth_type": "admin_token", **token})
        install.clouds({"auth_type": "admin_token", "auth": token})
    _start_libvirt(scenario, credentials)
    _fill_placement(scenario)
    services.LIBVIRT.wait()
    cloud.add_domains(scenario.servers)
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
    services.LIBVIRT.wait()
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
    services.LIBVIRT.wait()
    compute.SERVICE.start()
    compute.SERVICE.wait()
    _set_faults(scenario)


def _install_host(scenario: Scenario) -> None:
    sandbox.replace_meminfo(scenario.memory.total_mib, scenario.memory.used_mib)
    services.HARDWARE.start()
    install.sriov_manage()
    install.vgpu_manager()
    services.VGPU_MANAGER.start()
    install.libvirt(hot_plug=scenario.cloud)
    if scenario.libvirt == "6.0":
        install.old_libvirt()
    install.nvml(scenario)


def _start_libvirt(scenario: Scenario, credentials: str) -> None:
    install.nova(scenario, cloud.provider_uuid(scenario.host), credentials)
    cloud.write_definitions(scenario)
    services.HARDWARE.wait()
    sandbox.replace_sys()
    services.LIBVIRT.start()


def _fill_placement(scenario: Scenario) -> None:
    services.PLACEMENT.wait()
    cloud.fill_placement(scenario)
    for other in scenario.others:
        cloud.fill_placement(other)


def _set_faults(scenario: Scenario) -> None:
    for gpu in scenario.gpus:
        if gpu.fault:
            hardware.request("fault", gpu.address, gpu.fault).close()
