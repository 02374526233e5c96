"""The nova-mig-agent command line."""

import sys
from collections.abc import Sequence

from nova_mig.cmd import flags
from nova_mig.errors import Error
from nova_mig.output.escape import printable


def main(arguments: Sequence[str] | None = None) -> int:
    parser = flags.Parser(
        prog="nova-mig-agent",
        description="Keeps this host's MIG slices, mdevs and providers in agreement. SIGHUP "
        "reloads its options, and SIGTERM stops it after the current step.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=flags.Version, nargs=0, help="print the version")
    parser.add_argument("--debug", action="store_true", help="log each pass")
    text = "make one pass, and exit as nova-mig audit would"
    parser.add_argument("--once", action="store_true", help=text)
    flags.add_host_flags(parser)
    try:
        args = parser.parse_args(arguments)
        from nova_mig.agent.service import Agent

        return Agent(lambda: flags.options(args), debug=args.debug).run(once=args.once)
    except Error as error:
        print(printable(f"nova-mig-agent: {error}"), file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
