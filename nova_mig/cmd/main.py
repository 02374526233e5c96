"""The nova-mig command line. Everything heavy is imported late, so that --help is quick."""

import argparse
import atexit
import gc
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from nova_mig.cmd import flags, fleet_flags
from nova_mig.errors import BadInput, Error, Exit
from nova_mig.output.escape import printable

_COMMANDS = {
    "status": "draw each card's slices, with a row for each VF",
    "audit": "list what is wrong; changes nothing",
    "plan": "list the steps that apply would take; changes nothing",
    "apply": "take those steps, without a prompt",
    "boot": "after a reboot, bring back the cards and the servers' mdevs",
    "snapshot": "write the observed host as JSON",
}
_STATUSES = """exit status:
  0  done, and no error-level finding remains
  1  failed, or could not see everything
  2  bad usage or input
  3  error-level findings remain, or a change was refused as unsafe"""


def make_parser() -> argparse.ArgumentParser:
    parser = flags.Parser(
        prog="nova-mig",
        description="Keeps NVIDIA MIG slices, mdevs and Placement in agreement.",
        epilog=_STATUSES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=flags.Version, nargs=0, help="print the version")
    flags.add_debug(parser)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        formats = {"snapshot": ("json",), **fleet_flags.FORMATS}.get(name, ("text", "json"))
        module = "apply" if name in ("apply", "boot") else "host"
        command = _add(
            commands, name, summary, module, formats, name in ("status", "audit", "plan")
        )
        if name in ("plan", "apply"):
            _switch(command, "--force", "decommission a host whose nova.conf enables no type")
            _switch(command, "--layouts", "count declared layouts in, with MIG mode and VFs")
        if name == "plan":
            command.add_argument("--out", metavar="FILE", help="also save it, for apply --plan")
        if name == "apply":
            command.add_argument("--plan", metavar="FILE", help="take no step that this lacks")
            _switch(
                command,
                "--forget-labels",
                "drop the labels that wait to be put back, and list them",
            )
            _switch(command, "--wait", "stay until retired providers are deleted")
        if name == "audit":
            flags.add_driver(command)
            group = command.add_argument_group("a whole cloud")
            group.add_argument("--fleet", action="store_true", help=fleet_flags.SUMMARIES[name])
            _add_cloud_flags(group, name)
            command.set_defaults(fleet_flags=group._group_actions)
    _add(commands, "doctor", "show what was found, and test each connection", "doctor")
    _add_history(commands)
    _add_fleet(commands)
    _add_layout(commands)
    _add_config(commands)
    _add_install(commands)
    return parser


def _command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, allow_abbrev=False
    )
    flags.add_debug(command)
    return command


def _add(
    commands: Any,
    name: str,
    summary: str,
    module: str,
    formats: Sequence[str] = ("text", "json"),
    offline: bool = False,
) -> argparse.ArgumentParser:
    command = _command(commands, name, summary)
    command.set_defaults(snapshot=None, force=False, layouts=False, module=module)
    flags.add_host_flags(command)
    command.add_argument("--format", choices=formats, default=formats[0])
    if offline:
        command.add_argument("--snapshot", metavar="FILE", help="read this, not the host")
    return command


def _switch(command: argparse.ArgumentParser, flag: str, text: str) -> None:
    command.add_argument(flag, action="store_true", help=text)


def _verbs(commands: Any, name: str, summary: str) -> Any:
    group = _command(commands, name, summary)
    return group.add_subparsers(dest="verb", required=True, metavar="VERB")


def _add_history(commands: Any) -> None:
    summary = "list what commands, the agent and the boot unit have changed"
    command = _command(commands, "history", summary)
    command.set_defaults(module="history")
    flags.add_own_flags(command)
    command.add_argument("--format", choices=("text", "json"), default="text")
    flags.add_since(command)
    _switch(command, "--fleet", fleet_flags.HISTORY)
    fleet_flags.add_record(command)


def _add_cloud_flags(command: Any, words: str) -> None:
    text = "a cloud of clouds.yaml; without it, the OS_* variables"
    command.add_argument("--os-cloud", metavar="NAME", help=text)
    text = "how long to wait for one answer (120)"
    command.add_argument("--timeout", type=flags.seconds, default=120, metavar="SECONDS", help=text)
    fleet_flags.add(command, words)


def _add_fleet(commands: Any) -> None:
    groups = {
        "hold": _verbs(commands, "hold", "list or end the holds of make-room"),
        "quota": _verbs(commands, "quota", "keep unified limits in step with capacity"),
    }
    for words, summary in fleet_flags.SUMMARIES.items():
        if words != "audit":
            parent = groups.get(words.split()[0], commands)
            command = _command(parent, words.split()[-1], summary)
            command.set_defaults(module="fleet")
            formats = fleet_flags.FORMATS.get(words, ("text", "json"))
            command.add_argument("--format", choices=formats, default="text")
            _add_cloud_flags(command, words)


def _module(args: argparse.Namespace) -> str:
    """audit has two sets of flags, and one that is passed over in silence would mislead."""
    if args.command != "audit":
        return str(args.module)
    if args.fleet and (
        args.snapshot
        or args.config_file
        or args.config_dir
        or args.nova_arguments
        or args.libvirt_uri
    ):
        raise BadInput("--fleet takes no flag about one host's files. Did you mean --snapshots?")
    cloudy = any(getattr(args, flag.dest) != flag.default for flag in args.fleet_flags)
    if not args.fleet and (cloudy or args.format not in ("text", "json")):
        raise BadInput("that flag or format is for a whole cloud. Add --fleet.")
    return "fleet" if args.fleet else "host"


def _add_layout(commands: Any) -> None:
    gpu = "the card's PCI address or UUID"
    verbs = _verbs(commands, "layout", "show or change how cards are sliced")
    setter = _add(verbs, "set", "re-slice a card around its servers", "layout")
    drain = _add(commands, "drain", "take a card out of service as its servers leave", "drain")
    undrain = _add(commands, "undrain", "give a drained card its layout back", "drain")
    setter.add_argument("gpu", metavar="GPU", help=gpu)
    for command, text in ((drain, "every card with vGPUs"), (undrain, "every drained card")):
        which = command.add_mutually_exclusive_group(required=True)
        which.add_argument("gpu", nargs="?", metavar="GPU", help=gpu)
        which.add_argument("--all", action="store_true", help=text)
    for command in (setter, drain, undrain):
        _switch(command, "--dry-run", "list the steps; change nothing")
    _switch(setter, "--drain", "if servers are in the way, drain the card toward this layout")
    for command in (setter, drain):
        text = "why the card is drained, for those who come after"
        command.add_argument("--reason", type=flags.reason, default="", metavar="TEXT", help=text)
    text = "without mdevs, the card's type, where its slices have several"
    setter.add_argument("--vgpu-type", metavar="TYPE", help=text)
    text = "the whole layout, busy slices included, or none"
    setter.add_argument("profiles", nargs="+", metavar="PROFILE[:COUNT]", help=text)
    formats = ("text", "json", "mig-parted")
    show = _add(verbs, "show", "each card's layout, and who holds it", "layout", formats, True)
    options = _add(verbs, "options", "what the idle space could become", "layout", offline=True)
    _switch(options, "--all", "also with profiles that nova.conf cannot offer")
    for command in (show, options):
        command.add_argument("gpu", nargs="?", metavar="GPU", help=gpu)


def _add_config(commands: Any) -> None:
    verbs = _verbs(commands, "config", "write or preview nova.conf's mapping")
    generate = _add(verbs, "generate", "print the groups for this host", "config", offline=True)
    _switch(generate, "--map-once", "map enough VFs for every layout")
    _switch(generate, "--flavors", "print the matching openstack flavor commands instead")
    _switch(generate, "--require-verified", "the same, requiring the agent's verified trait")
    _switch(generate, "--units", "the same, also asking for the slices' compute units")
    _switch(generate, "--provider-yaml", "print the provider.yaml that offers those units instead")
    _switch(generate, "--nova-mig-conf", "print the VFs' types instead, for cards without mdevs")
    move = _add(verbs, "move", "what a move from mdevs to VFIO would take", "config", offline=True)
    for command in (generate, move):
        text = "the type for time-sliced cards or shared slices, such as A40-2Q; repeats"
        command.add_argument("--vgpu-type", action="append", default=[], metavar="TYPE", help=text)
        text = "MODEL[/PROFILE]=CLASS, before those of class_rules; repeats"
        command.add_argument("--class-rule", action="append", default=[], metavar="RULE", help=text)
    check = _add(verbs, "check", "what a restart with these files would do", "config", offline=True)
    text = "files or folders, in order, and any provider.yaml; without any, the host's own"
    check.add_argument("files", nargs="*", metavar="FILE", help=text)


def _add_install(commands: Any) -> None:
    install = _command(commands, "install", "put the units and samples in place; enables nothing")
    install.set_defaults(module="install")
    install.add_argument("--format", choices=("text", "json"), default="text")
    text = "write below this folder, as for an image or a package"
    install.add_argument("--root", default="/", metavar="DIR", help=text)
    text = "run nova-mig from this container image"
    install.add_argument("--container", metavar="IMAGE", help=text)
    _switch(install, "--remove", "take those files away again")
    _switch(install, "--force", "also replace a unit that was edited, and keep it as NAME.saved")
    _switch(install, "--dry-run", "list the files; change nothing")
    completion = _command(commands, "completion", "print the completion script for a shell")
    completion.set_defaults(module="completion")
    completion.add_argument("shell", choices=("bash", "zsh", "tcsh"))


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = printable(record.getMessage())
        if record.levelno > logging.DEBUG:
            return message
        return f"debug {record.relativeCreated / 1000:.2f} s: {message}"


def main(arguments: Sequence[str] | None = None) -> int:
    def run() -> int:
        args = make_parser().parse_args(arguments)
        if "debug" in args:
            log_all()
        module = _module(args)
        if module == "fleet" and arguments is None:
            # The SDK's import makes many objects and no garbage. Sweeping them takes a quarter of a
            # small audit's time.
            gc.set_threshold(500_000)
            atexit.register(gc.freeze)
        return int(importlib.import_module(f"nova_mig.cmd.{module}").run(args))

    return guarded(run)


def log_all() -> None:
    """Only our own lines. Those of the libraries would show request bodies and tokens."""
    logging.getLogger("nova_mig").setLevel(logging.DEBUG)


def guarded(run: Callable[[], int]) -> int:
    """Turns each failure into one line and an exit status."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Plain())
    log = logging.getLogger("nova_mig")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    if sys.stdout is None:  # It is closed, and the next file that we open would take its place.
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        status = run()
        sys.stdout.flush()
        return status
    except Error as error:
        log.error("nova-mig: %s", error)
        return error.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            log.error("nova-mig: %s: %s.", error.filename or "the output", error.strerror)
        # Or Python flushes again as it exits, and complains.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return Exit.FAILED


if __name__ == "__main__":
    sys.exit(main())
