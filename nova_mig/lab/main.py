"""The nova-mig-lab command."""

import argparse
import importlib.util
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

from nova_mig.errors import BadInput, Error, Unavailable
from nova_mig.lab import paths, warm
from nova_mig.model.address import PciAddress
from nova_mig.model.health import LICENCES

_SERVICES = (
    *("libvirt", "virtnodedevd", "placement", "keystone"),
    *("vgpu-manager", "nova-api", "nova-compute"),
)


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


def _fault(text: str) -> str:
    if not re.fullmatch("hang|jam|lost|reset-needed|xid:[0-9]{1,3}|none", text):
        raise argparse.ArgumentTypeError(f"{text!r} is no fault that the lab has")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nova-mig-lab", description="A simulated GPU host.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    run = verbs.add_parser("run", help="run a command on the host that a scenario describes")
    run.add_argument("scenario")
    run.add_argument("command", nargs=argparse.REMAINDER, help="after --")
    run.set_defaults(call="run")
    on = verbs.add_parser("on", help="inside: run a command on another host of the cloud")
    on.add_argument("host")
    on.add_argument("command", nargs=argparse.REMAINDER, help="after --")
    on.set_defaults(call="on")
    update = verbs.add_parser("nova-update", help="inside: one update by Nova's own driver")
    update.add_argument("--python", help="an interpreter that has another release of Nova")
    for verb in ("start", "stop", "restart"):
        service = verbs.add_parser(verb, help=f"inside: {verb} a service")
        service.add_argument("service", choices=_SERVICES)
        service.set_defaults(call="service")
    fault = verbs.add_parser(
        "fault", help="inside: make a card hang, get lost, fall sick or recover"
    )
    fault.add_argument("gpu", type=PciAddress)
    fault.add_argument("kind", type=_fault, metavar="hang|jam|lost|reset-needed|xid:N|none")
    fault.set_defaults(call="fault")
    guest = verbs.add_parser("guest", help="inside: load NVIDIA's driver in a running server")
    guest.add_argument("server", type=uuid.UUID)
    guest.add_argument("driver", metavar="VERSION")
    guest.add_argument("--licence", choices=LICENCES.values(), default="licensed")
    guest.set_defaults(call="guest")
    reboot = verbs.add_parser("reboot", help="inside: stop everything, and wipe the cards")
    text = "come back with mdevs or with vendor-specific VFIO, as after a change of kernel"
    reboot.add_argument("--driver", choices=["mdev", "vfio"], help=text)
    reboot.set_defaults(call="reboot")
    for each in (parser, *verbs.choices.values()):
        text = "also log each service that is started"
        each.add_argument("--debug", action="store_true", default=argparse.SUPPRESS, help=text)
    return parser


def _call(args: argparse.Namespace) -> int:
    if args.verb == "nova-update":  # Tests run it often, and it needs none of these imports.
        return _nova_update(args)
    from nova_mig.lab import services, verbs

    services.set_up_logging()
    return int(getattr(verbs, args.call)(args))


def main() -> int:
    args = _parser().parse_args()
    if "debug" in args:
        os.environ[paths.DEBUG_VARIABLE] = "1"
    try:
        return _call(args)
    except Error as error:
        print(f"nova-mig-lab: {error}", file=sys.stderr)
        return error.status


if __name__ == "__main__":
    sys.exit(main())
