"""The flags of the admin's commands, which nova-mig and the openstack plugin share."""

import argparse

from nova_mig.model.nova import DEFAULT_REFRESH

SHARES_FILE = "/etc/nova-mig/quota.conf"
SUMMARIES = {
    "audit": "audit every GPU host of the cloud; changes nothing",
    "explain": "say why a flavor does not boot, or how many more would",
    "clean": "delete retired providers and unused classes; a dry run without --yes",
    "quota show": "list capacity, use and limits for each class and project",
    "quota sync": "turn the projects' shares of capacity into unified limits",
}
FORMATS = {"audit": ("text", "json", "csv", "html")}


def _amount(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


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
        text = "a snapshot that is older counts as missing (24)"
        flag("--max-age", type=_amount, default=24, metavar="HOURS", help=text)
        text = f"the hosts' resource_provider_association_refresh ({DEFAULT_REFRESH})"
        flag("--refresh", type=_amount, metavar="SECONDS", help=text)
    if command != "clean":
        text = "nova-api's nova.conf, for the aliases of cards without mdevs; repeats"
        flag("--aliases", action="append", default=[], metavar="FILE", help=text)
    if command == "clean":
        text = "also delete this class, if nothing uses it; repeats"
        flag("--class", action="append", default=[], dest="classes", metavar="NAME", help=text)
        flag("--yes", action="store_true", help="really delete")
    if command == "explain":
        flag("flavor", metavar="FLAVOR", help="its name or ID")
        flag("--project", help="whose quota counts: a name, NAME@DOMAIN or an ID (your own)")
    if command == "quota sync":
        flag("--shares", default=SHARES_FILE, metavar="FILE", help=f"in place of {SHARES_FILE}")
        flag("--dry-run", action="store_true", help="list the changes; make none")
        flag("--shrink", action="store_true", help="also lower limits")
