"""The nova-mig-lab command."""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from nova_mig.cmd import flags
from nova_mig.errors import BadInput, Error, Unavailable
from nova_mig.lab import hardware, launch, libvirtd, paths, sandbox, scenario, services, warm
from nova_mig.lab.stack import compute, control, remote
from nova_mig.model.address import PciAddress
from nova_mig.systems.linux import runtime

_SERVICES = {
    service.name: service
    for service in (
        libvirtd.LIBVIRT,
        libvirtd.NODEDEV,
        services.PLACEMENT,
        services.KEYSTONE,
        services.VGPU_MANAGER,
        control.NOVA_API,
    )
}


def _run(args: argparse.Namespace) -> int:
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


def _on(args: argparse.Namespace) -> int:
    if not args.command:
        raise BadInput("no command. Use nova-mig-lab on HOST -- COMMAND.")
    if args.host == scenario.current().host:
        os.execvp("env", ["env", *args.command])
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return remote.run(args.host, args.command)


def _nova_compute() -> services.Service:
    return compute.SERVICE if scenario.current().cloud else services.STAND_IN


def _nova_update(args: argparse.Namespace) -> int:
    paths.require_lab()
    python = args.python or paths.SERVICE_PYTHON
    if python == sys.executable and not importlib.util.find_spec("nova"):
        raise Unavailable("Nova is not installed. Install the lab extra.")
    script = Path(__file__).with_name("nova_update.py")
    words = [str(path) for path in (script, paths.SCENARIO, paths.AT_NOVAS_START)]
    if python == paths.SERVICE_PYTHON and warm.has("nova"):
        return warm.run("nova", words)
    try:
        # -I, or this folder's modules would shadow Nova's dependencies.
        return subprocess.call([python, "-I", *words])
    except OSError as error:
        raise BadInput(f"{python}: {error.strerror}. Name a Python that has Nova.") from None


def _service(args: argparse.Namespace) -> int:
    service = _SERVICES.get(args.service) or _nova_compute()
    if service is control.NOVA_API and not control.NOVA_CONF.exists():
        raise BadInput("only the first host of a scenario with cloud: true has nova-api.")
    if service is libvirtd.NODEDEV and scenario.current().libvirt != "modular":
        raise BadInput("only a scenario with libvirt: modular has virtnodedevd.")
    if args.verb != "start":
        service.stop()
    if args.verb != "stop":
        service.start()
        service.wait()
    return 0


def _fault(args: argparse.Namespace) -> int:
    paths.require_lab()
    hardware.request("fault", args.gpu, args.kind).close()
    return 0


def _reboot(args: argparse.Namespace) -> int:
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nova-mig-lab", description="A simulated GPU host.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    run = verbs.add_parser("run", help="run a command on the host that a scenario describes")
    run.add_argument("scenario")
    run.add_argument("command", nargs=argparse.REMAINDER, help="after --")
    run.set_defaults(call=_run)
    on = verbs.add_parser("on", help="inside: run a command on another host of the cloud")
    on.add_argument("host")
    on.add_argument("command", nargs=argparse.REMAINDER, help="after --")
    on.set_defaults(call=_on)
    update = verbs.add_parser("nova-update", help="inside: one update by Nova's own driver")
    update.add_argument("--python", help="an interpreter that has another release of Nova")
    update.set_defaults(call=_nova_update)
    for verb in ("start", "stop", "restart"):
        service = verbs.add_parser(verb, help=f"inside: {verb} a service")
        service.add_argument("service", choices=[*_SERVICES, "nova-compute"])
        service.set_defaults(call=_service)
    fault = verbs.add_parser("fault", help="inside: make a card hang, get lost or recover")
    fault.add_argument("gpu", type=PciAddress)
    fault.add_argument("kind", choices=["hang", "jam", "lost", "none"])
    fault.set_defaults(call=_fault)
    reboot = verbs.add_parser("reboot", help="inside: stop everything, and wipe the cards")
    text = "come back with mdevs or with vendor-specific VFIO, as after a change of kernel"
    reboot.add_argument("--driver", choices=["mdev", "vfio"], help=text)
    reboot.set_defaults(call=_reboot)
    for each in (parser, *verbs.choices.values()):
        flags.add_debug(each)
    return parser


def main() -> int:
    args = _parser().parse_args()
    if "debug" in args:
        os.environ[paths.DEBUG_VARIABLE] = "1"
    services.set_up_logging()
    try:
        return int(args.call(args))
    except Error as error:
        print(f"nova-mig-lab: {error}", file=sys.stderr)
        return error.status


if __name__ == "__main__":
    sys.exit(main())
