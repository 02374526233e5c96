"""The flags of the admin's commands, which nova-mig and the openstack plugin share."""

import argparse

from nova_mig.cmd.flags import reason, seconds

SHARES_FILE = "/etc/nova-mig/quota.conf"
SUMMARIES = {
    "audit": "audit every GPU host of the cloud; changes nothing",
    "explain": "say why a flavor does not boot, or where a server can move",
    "make-room": "find the cheapest way to have slices free; a dry run without --yes",
    "vacate": "close a host or a card, and move its GPU servers away; a dry run without --yes",
    "reopen": "put a vacated host or card back in service; a dry run without --yes",
    "balance": "re-slice idle space across the cloud by demand; a dry run without --yes",
    "availability": "say how many servers of each flavor would build",
    "usage": "list slice-hours and card-hours by project and class, and what found no host",
    "clean": "delete what nova-mig has left behind, and unused classes; a dry run without --yes",
    "hold list": "list the slices that make-room holds",
    "hold release": "end a hold, and delete its flavor",
    "quota show": "list capacity, use and limits for each class and project",
    "quota sync": "turn the projects' shares of capacity into unified limits",
}
HISTORY = "list what the admin's commands have done from this machine"
FORMATS = {
    "audit": ("text", "json", "csv", "html", "prometheus"),
    "availability": ("text", "json", "html", "prometheus"),
    "usage": ("text", "json", "csv"),
}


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
    text = "hold them for this project alone: a name, NAME@DOMAIN or an ID"
    flag("--project", help=text)
    _add_moving(parser, 100)


def _add_wait_and_reason(parser: "argparse._ActionsContainer") -> None:
    flag = parser.add_argument
    text = "how long to wait for each thing that an agent or Nova is to do (600)"
    flag("--wait", type=seconds, default=600, metavar="SECONDS", help=text)
    flag("--reason", type=reason, default="", metavar="TEXT", help="why, for the record")


def _add_moving(parser: "argparse._ActionsContainer", most: int) -> None:
    flag = parser.add_argument
    _add_wait_and_reason(parser)
    text = "this server stays where it is, by name or ID; repeats"
    flag("--exclude", action="append", default=[], metavar="SERVER", help=text)
    flag(
        "--max-moves",
        type=_amount,
        default=most,
        metavar="N",
        help=f"move at most so many ({most})",
    )
    flag("--out", metavar="FILE", help="also save the plan, for --plan")
    flag("--plan", metavar="FILE", help="take no step that this lacks")
    _add_scope(parser)


def _add_host_or_card(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("name", metavar="HOST", help="its hypervisor's name, or its service's")
    parser.add_argument("--gpu", metavar="ADDRESS", help="only this card")
    parser.add_argument("--yes", action="store_true", help="really do it")


def _add_reopen(parser: "argparse._ActionsContainer") -> None:
    text = "this card stays drained; repeats"
    parser.add_argument("--keep", action="append", default=[], metavar="ADDRESS", help=text)


def _add_vacate(parser: "argparse._ActionsContainer") -> None:
    flag = parser.add_argument
    _add_host_or_card(parser)
    text = "how running servers move; cold restarts them"
    flag("--migrate", choices=("live", "cold"), help=text)
    flag("--or-cold", action="store_true", help="with live: restart those that cannot move so")
    flag("--partial", action="store_true", help="move what can move, though others must stay")
    flag("--parallel", type=_amount, default=1, metavar="N", help="move so many at a time (1)")
    text = "servers go to this host if they can, as to one that is patched already; repeats"
    flag("--prefer", action="append", default=[], metavar="HOST", help=text)
    text = "allow a cold move to a driver that may not support the guest's"
    flag("--any-driver", action="store_true", help=text)
    _add_moving(parser, 300)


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
    text = "change at most so many cards in this pass (100)"
    flag("--max-cards", type=_amount, default=100, metavar="N", help=text)
    flag("--quiet", action="store_true", help="print nothing if no card changes")
    flag("--placement-only", action="store_true", help="go by use alone, and do not ask Nova")
    _add_scope(parser)


def _add_snapshots(parser: "argparse._ActionsContainer") -> None:
    flag = parser.add_argument
    flag("--snapshots", metavar="DIR", help="a folder of the hosts' own snapshots")
    text = "a snapshot that is older counts as missing, and for clean a report as dead (24)"
    flag("--max-age", type=_amount, default=24, metavar="HOURS", help=text)
    text = "keep a retired provider for twice this, if its host asks for less"
    flag("--refresh", type=_amount, metavar="SECONDS", help=text)


def _add_aliases(parser: "argparse._ActionsContainer") -> None:
    text = "nova-api's nova.conf, for the aliases of cards without mdevs; repeats"
    parser.add_argument("--aliases", action="append", default=[], metavar="FILE", help=text)


def _add_audit(parser: "argparse._ActionsContainer") -> None:
    flag = parser.add_argument
    for name, what in (("host", "hypervisor"), ("aggregate", "aggregate, by name or UUID")):
        text = f"only this {what}; repeats"
        flag(f"--{name}", action="append", default=[], metavar="NAME", help=text)
    flag("--placement-only", action="store_true", help="leave out checks that need Nova")
    flag("--by", choices=("class", "host", "card"), help="how to break capacity down")


def _add_clean(parser: "argparse._ActionsContainer") -> None:
    flag = parser.add_argument
    text = "also delete this class, if nothing uses it; repeats"
    flag("--class", action="append", default=[], dest="classes", metavar="NAME", help=text)
    flag("--yes", action="store_true", help="really delete")


def _add_explain(parser: "argparse._ActionsContainer") -> None:
    flag = parser.add_argument
    flag("flavor", nargs="?", metavar="FLAVOR", help="its name or ID")
    flag("--server", help="in place of a flavor: where this server could move")
    flag("--project", help="whose quota counts: a name, NAME@DOMAIN or an ID (your own)")


def _add_availability(parser: "argparse._ActionsContainer") -> None:
    text = "also write each flavor's figure as its extra spec nova_mig:available"
    parser.add_argument("--publish", action="store_true", help=text)
    parser.add_argument("--withdraw", action="store_true", help="only remove those extra specs")


def _add_release(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("id", metavar="ID", help="as hold list has it")
    parser.add_argument(
        "--reason", type=reason, default="", metavar="TEXT", help="why, for the record"
    )


def _add_usage(parser: "argparse._ActionsContainer") -> None:
    text = "a time ago, such as 2h or 7d, or a local date and time"
    parser.add_argument("--since", default="30d", metavar="WHEN", help=f"{text} (30d)")
    parser.add_argument("--until", default="0s", metavar="WHEN", help="the same (now)")
    parser.add_argument("--by-server", action="store_true", help="a row for each server and class")


def _add_sync(parser: "argparse._ActionsContainer") -> None:
    flag = parser.add_argument
    flag("--shares", default=SHARES_FILE, metavar="FILE", help=f"in place of {SHARES_FILE}")
    flag("--dry-run", action="store_true", help="list the changes; make none")
    flag("--shrink", action="store_true", help="also lower limits")


_GROUPS = {
    "audit": (_add_audit, _add_snapshots, _add_aliases),
    "explain": (_add_aliases, _add_explain),
    "make-room": (_add_aliases, _add_make_room, add_record),
    "vacate": (_add_aliases, _add_vacate, add_record),
    "reopen": (_add_host_or_card, _add_reopen, _add_wait_and_reason, add_record),
    "balance": (_add_balance, add_record),
    "availability": (_add_aliases, _add_availability),
    "usage": (_add_aliases, _add_usage),
    "clean": (_add_snapshots, _add_clean, add_record),
    "hold list": (),
    "hold release": (_add_release, add_record),
    "quota show": (_add_aliases,),
    "quota sync": (_add_aliases, add_record, _add_sync),
}


def add(parser: "argparse._ActionsContainer", command: str) -> None:
    for add_group in _GROUPS[command]:
        add_group(parser)
