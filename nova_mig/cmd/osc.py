"""The OpenStackClient plugin: each of the admin's commands, as openstack mig COMMAND."""

import argparse
from typing import Any

from cliff import command

from nova_mig.cmd import flags, fleet_flags

API_NAME = "mig"
API_VERSION_OPTION = "os_mig_api_version"
DEFAULT_API_VERSION = "1"
API_VERSIONS = {"1": "nova_mig.cmd.osc"}


def make_client(instance: Any) -> Any:
    return instance.sdk_connection


def build_option_parser(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    return parser


class _Command(command.Command):
    words = ""
    auth_required = True

    def get_description(self) -> str:
        return fleet_flags.SUMMARIES[self.words].capitalize()

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        formats = fleet_flags.FORMATS.get(self.words, ("text", "json"))
        parser.add_argument("-f", "--format", choices=formats, default="text")
        fleet_flags.add(parser, self.words)
        if self.words == "audit":
            flags.add_release(parser, "with --snapshots: what each host would do under that Nova")
            flags.add_driver(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        from nova_mig.cmd import fleet, main

        parsed_args.command, _, parsed_args.verb = self.words.partition(" ")
        app: Any = self.app

        def run() -> int:
            if app.options.debug:
                main.log_all()
            return fleet.run(parsed_args, make_client(app.client_manager))

        return main.guarded(run)


class Audit(_Command):
    words = "audit"


class Explain(_Command):
    words = "explain"


class Clean(_Command):
    words = "clean"


class HoldList(_Command):
    words = "hold list"


class HoldRelease(_Command):
    words = "hold release"


class QuotaShow(_Command):
    words = "quota show"


class QuotaSync(_Command):
    words = "quota sync"


class MakeRoom(_Command):
    words = "make-room"


class Vacate(_Command):
    words = "vacate"


class Reopen(_Command):
    words = "reopen"


class Balance(_Command):
    words = "balance"


class Availability(_Command):
    words = "availability"


class Usage(_Command):
    words = "usage"


class History(command.Command):
    auth_required = False

    def get_description(self) -> str:
        return fleet_flags.HISTORY.capitalize()

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("-f", "--format", choices=("text", "json"), default="text")
        flags.add_since(parser)
        fleet_flags.add_record(parser)
        parser.set_defaults(fleet=True, config_file=[], config_dir=[])
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        from nova_mig.cmd import history, main

        return main.guarded(lambda: history.run(parsed_args))
