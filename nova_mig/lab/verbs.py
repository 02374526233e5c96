"""What each verb of nova-mig-lab does."""

import argparse
import os
import shutil
import signal

from nova_mig.errors import BadInput
from nova_mig.lab import hardware, launch, libvirtd, paths, sandbox, scenario, services, warm
from nova_mig.lab.stack import compute, control, remote
from nova_mig.model.health import LICENCES
from nova_mig.systems.linux import runtime

_SERVICES = {
    each.name: each
    for each in (
        libvirtd.LIBVIRT,
        libvirtd.NODEDEV,
        services.PLACEMENT,
        services.KEYSTONE,
        services.VGPU_MANAGER,
        control.NOVA_API,
    )
}


def run(args: argparse.Namespace) -> int:
    if not args.command:
        raise BadInput("no command. Use nova-mig-lab run SCENARIO -- COMMAND.")
    sandbox.check_requirements()
    loaded = scenario.load(args.scenario)
    with warm.servers() as servers:
        lab = launch.start(loaded, args.command, servers)
        if not loaded.cloud:
            warm.wake(servers, "nova")
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        return lab.wait()


def on(args: argparse.Namespace) -> int:
    if not args.command:
        raise BadInput("no command. Use nova-mig-lab on HOST -- COMMAND.")
    if args.host == scenario.current().host:
        os.execvp("env", ["env", *args.command])
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return remote.run(args.host, args.command)


def _nova_compute() -> services.Service:
    return compute.SERVICE if scenario.current().cloud else services.STAND_IN


def service(args: argparse.Namespace) -> int:
    chosen = _SERVICES.get(args.service) or _nova_compute()
    if chosen is control.NOVA_API and not control.NOVA_CONF.exists():
        raise BadInput("only the first host of a scenario with cloud: true has nova-api.")
    if chosen is libvirtd.NODEDEV and scenario.current().libvirt != "modular":
        raise BadInput("only a scenario with libvirt: modular has virtnodedevd.")
    if args.verb != "start":
        chosen.stop()
    if args.verb != "stop":
        chosen.start()
        chosen.wait()
    return 0


def fault(args: argparse.Namespace) -> int:
    paths.require_lab()
    hardware.request("fault", args.gpu, args.kind).close()
    return 0


def guest(args: argparse.Namespace) -> int:
    paths.require_lab()
    if len(args.driver.split()) != 1:
        raise BadInput("a driver's version is one word, such as 580.126.09.")
    state = next(number for number, name in LICENCES.items() if name == args.licence)
    hardware.request("guest", str(args.server), args.driver, str(state)).close()
    return 0


def reboot(args: argparse.Namespace) -> int:
    paths.require_lab()
    from nova_mig.lab import cloud

    _nova_compute().stop()
    libvirtd.LIBVIRT.start()
    libvirtd.LIBVIRT.wait()
    cloud.power_off()
    libvirtd.LIBVIRT.stop()
    hardware.request("reset", *filter(None, [args.driver])).close()
    for folder in (runtime.FOLDER, "/run/libvirt"):
        shutil.rmtree(folder, ignore_errors=True)
    libvirtd.LIBVIRT.start()
    libvirtd.LIBVIRT.wait()
    return 0
