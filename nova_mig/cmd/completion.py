"""nova-mig completion."""

import argparse

import shtab

from nova_mig.cmd.main import make_parser
from nova_mig.errors import Exit


def script(shell: str) -> str:
    return shtab.complete(make_parser(), shell)


def run(args: argparse.Namespace) -> int:
    print(script(args.shell))
    return Exit.DONE
