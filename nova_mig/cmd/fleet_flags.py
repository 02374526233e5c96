"""The flags of the admin's commands, which nova-mig and the openstack plugin share."""

import argparse

from nova_mig.cmd.flags import reason, seconds

SHARES_FILE = "/etc/nova-mig/quota.conf"
SUMMARIES = {
    "audit": "audit every GPU host of the cloud; changes nothing",
    "explain": "say why a flavor does not boot, or where a server can move",
    "make-room": "find the cheapest way to have slices free; a dry run without --yes",
    "balance": "re-slice idle space across the cloud by demand; a dry run without --yes",
    "usage": "list slice-hours by project and class, and the builds that found no host",
    "clean": "delete retired providers, dead reports and unused classes; a dry run without --yes",
    "quota show": "list capacity, use and limits for each class and project",
    "quota sync": "turn the projects' shares of capacity into unified limits",
}
HISTORY = "list what the admin's commands have done from this machine"
FORMATS = {"audit": ("text", "json", "csv", "html"), "usage": ("text", "json", "csv")}


def _amount(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _add_make_room(parser: "argparse._ActionsContainer") -> None:
    flag = parser.add_argument
    flag("what", metavar="PROFILE|FLAVOR", help="such as 7g.40gb, or a flavor with one slice")
    flag("--count", type=_amount, default=1, metavar="N", help="how many are to be free (1)")
    flag("--yes", action="store_true", help="really ask the agents")
    flag("--no-wait", action="store_true", help="end once they have been asked")
    flag("--migrate", choices=("live", "cold"), help="move the servers that are in the way")
    text = "how long the slices are kept from being re-sliced (60)"
    flag("--hold", type=_amount, default=60, metavar="MINUTES", help=text)
    text = "how long to wait for each thing that an agent or Nova is to do (600)"
    flag("--wait", type=seconds, default=600, metavar="SECONDS", help=text)
    text = "this server stays where it is, by name or ID; repeats"
    flag("--exclude", action="append", default=[], metavar="SERVER", help=text)
    flag("--max-moves", type=_amount, default=100, metavar="N", help="move at most so many (100)")
    flag("--reason", type=reason, default="", metavar="TEXT", help="why, for the record")
    flag("--out", metavar="FILE", help="also save the plan, for --plan")
    flag("--plan", metavar="FILE", help="take no step that this lacks")
    _add_scope(parser)


def _add_scope(parser: "argparse._ActionsContainer") -> None:
    for name, what in (
        ("zone", "availability zone"),
        ("aggregate", "aggregate, by name or UUID"),
        ("host", "hypervisor"),
    ):
        text = f"only in this {what}; repeats"
        parser.add_argument(f"--{name}", action="append", default=[], metavar="NAME", help=text)


def add_record(parser: "argparse._ActionsContainer") -> None:
    text = "the folder of the record; /var/lib/nova-mig for root, or ~/.local/state/nova-mig"
    parser.add_argument("--record", metavar="DIR", help=text)


def _add_balance(parser: "argparse._ActionsContainer") -> None:
    flag = parser.add_argument
    flag("--yes", action="store_true", help="really ask the agents")
    for name, text in (
        ("floor", "keep at least so many free, before all else; repeats"),
        ("ceiling", "make no more once so many exist, busy or free; repeats"),
    ):
        flag(f"--{name}", action="append", default=[], metavar="PROFILE:COUNT", help=text)
    text = "change at most so many cards in this pass (4)"
    flag("--max-cards", type=_amount, default=4, metavar="N", help=text)
    flag("--placement-only", action="store_true", help="go by use alone, and do not ask Nova")
    _add_scope(parser)


def add(parser: "argparse._ActionsContainer", command: str) -> None:
    flag = parser.add_argument
    if command == "audit":
        for name, text in (("host", "hypervisor"), ("aggregate", "aggregate, by name or UUID")):
            flag(
                f"--{name}",
                action="append",
                default=[],
                metavar="NAME",
                help=f"only this {text}; repeats",
            )
        flag("--placement-only", action="store_true", help="leave out checks that need Nova")
        flag("--by", choices=("class", "host", "card"), help="how to break capacity down")
    if command in ("audit", "clean"):
        flag("--snapshots", metavar="DIR", help="a folder of the hosts' own snapshots")
        text = "a snapshot that is older counts as missing, and for clean a report as dead (24)"
        flag("--max-age", type=_amount, default=24, metavar="HOURS", help=text)
        text = "keep a retired provider for twice this, if its host asks for less"
        flag("--refresh", type=_amount, metavar="SECONDS", help=text)
    if command not in ("clean", "balance"):
        text = "nova-api's nova.conf, for the aliases of cards without mdevs; repeats"
        flag("--aliases", action="append", default=[], metavar="FILE", help=text)
    if command == "clean":
        text = "also delete this class, if nothing uses it; repeats"
        flag("--class", action="append", default=[], dest="classes", metavar="NAME", help=text)
        flag("--yes", action="store_true", help="really delete")
    if command == "explain":
        flag("flavor", nargs="?", metavar="FLAVOR", help="its name or ID")
        flag("--server", help="in place of a flavor: where this server could move")
        flag("--project", help="whose quota counts: a name, NAME@DOMAIN or an ID (your own)")
    if command == "make-room":
        _add_make_room(parser)
    if command == "balance":
        _add_balance(parser)
    if command in ("make-room", "balance", "clean", "quota sync"):
        add_record(parser)
    if command == "usage":
        text = "a time ago, such as 2h or 7d, or a local date and time"
        flag("--since", default="30d", metavar="WHEN", help=f"{text} (30d)")
        flag("--until", default="0s", metavar="WHEN", help="the same (now)")
    if command == "quota sync":
        flag("--shares", default=SHARES_FILE, metavar="FILE", help=f"in place of {SHARES_FILE}")
        flag("--dry-run", action="store_true", help="list the changes; make none")
        flag("--shrink", action="store_true", help="also lower limits")
