"""nova-mig completion."""

import argparse

import shtab

from nova_mig.cmd.main import make_parser


def script(shell: str) -> str:
    return shtab.complete(make_parser(), shell)


def run(args: argparse.Namespace) -> int:
    print(script(args.shell))
    return 0
