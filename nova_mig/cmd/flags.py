"""The flags that nova-mig and nova-mig-agent share."""

from __future__ import annotations

import argparse
import functools
import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from nova_mig.errors import BadInput
from nova_mig.model.nova import OLDEST_RELEASE

if TYPE_CHECKING:
    from nova_mig.conf.options import Options

_LONGEST_REASON = 200


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. See {self.prog} --help.")


class Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *ignored: Any, **also: Any) -> None:
        from importlib import metadata

        print("nova-mig", metadata.version("nova-mig"))
        parser.exit()


def _release(value: str) -> int:
    major = value.partition(".")[0]
    if not major.isdecimal() or not OLDEST_RELEASE <= int(major) <= 999:
        raise argparse.ArgumentTypeError(
            f"{value!r} is not Nova's major version, such as 25 for Yoga or 29 for 2024.1"
        )
    return int(major)


def seconds(value: str) -> float:
    if not 0 < (number := float(value)) <= 86400:
        raise argparse.ArgumentTypeError(f"{value!r} is not between 0 and 86400")
    return number


def reason(value: str) -> str:
    if len(value) > _LONGEST_REASON or not value.isprintable():
        raise argparse.ArgumentTypeError(f"give one line of at most {_LONGEST_REASON} characters")
    return value.strip()


def _nova_argument(kind: str, path: str) -> tuple[str, str]:
    return f"--config-{kind}", os.path.abspath(path)


def add_debug(parser: argparse.ArgumentParser) -> None:
    """With no default, which a subcommand would set over a flag that came before it."""
    text = "also log each file, request and look at the host"
    parser.add_argument("--debug", action="store_true", default=argparse.SUPPRESS, help=text)


def add_own_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config-file",
        action="append",
        default=[],
        metavar="FILE",
        help="nova-mig's own options, in place of /etc/nova-mig/nova-mig.conf",
    )
    parser.add_argument(
        "--config-dir",
        action="append",
        default=[],
        metavar="DIR",
        help="a directory of further *.conf files with nova-mig's own options; repeats",
    )


def add_host_flags(parser: argparse.ArgumentParser) -> None:
    add_own_flags(parser)
    for kind, what in (("file", "one of its files"), ("dir", "a directory of its files")):
        parser.add_argument(
            f"--nova-config-{kind}",
            action="append",
            default=[],
            dest="nova_arguments",  # One list, since oslo.config reads them in the order given.
            type=functools.partial(_nova_argument, kind),
            metavar=kind.upper(),
            help=f"{what}, if nova-compute's configuration is not found; repeats",
        )
    parser.add_argument("--libvirt-uri", metavar="URI", help="in place of nova-compute's own")
    add_release(parser, "Nova's major version, if it cannot be detected or is to be previewed")


def add_release(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("--nova-release", type=_release, metavar="N", help=text)


def _driver(text: str) -> str:
    if not re.fullmatch(r"[4-9][0-9]{2}(\.[0-9]{1,4}){0,2}", text):
        raise argparse.ArgumentTypeError(
            f"{text[:40]!r} is no driver's version, such as 580.126.09"
        )
    return text


def add_driver(parser: argparse.ArgumentParser) -> None:
    text = "which guests this version of the host's driver would not support"
    parser.add_argument("--driver", type=_driver, metavar="VERSION", help=text)


def add_since(parser: argparse.ArgumentParser) -> None:
    text = "a time ago, such as 2h or 7d, or a local date and time"
    parser.add_argument("--since", metavar="WHEN", help=text)


def own_options(args: argparse.Namespace) -> Options:
    from nova_mig.conf.options import load

    return load(args.config_file, args.config_dir)


def options(args: argparse.Namespace) -> Options:
    """A flag beats the file."""
    loaded = own_options(args)
    return replace(
        loaded,
        nova_release=args.nova_release or loaded.nova_release,
        libvirt_uri=args.libvirt_uri or loaded.libvirt_uri,
        nova_arguments=tuple(args.nova_arguments) or loaded.nova_arguments,
    )
