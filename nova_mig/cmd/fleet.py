"""The admin's commands that read a whole cloud. audit and clean are here."""

import argparse
import importlib
import json
import logging
import shlex
import sys
import time
from collections.abc import Callable
from typing import Any

from nova_mig.cmd.unchecked import exit_status
from nova_mig.errors import BadInput, Exit
from nova_mig.fleet import clean, snapshots
from nova_mig.fleet.observe import FleetObserver
from nova_mig.output import document, fleet, terminal
from nova_mig.output.terminal import paragraph, text
from nova_mig.rules.fleet.audit import survey, upgrade
from nova_mig.rules.words import count
from nova_mig.systems.linux.timer import SYSTEM_TIMER, Timer
from nova_mig.systems.openstack import cloud_api
from nova_mig.systems.openstack.cloud_api import CloudApi
from nova_mig.systems.openstack.provider_names import card_provider_name

LOG = logging.getLogger(__name__)
_QUIET_SECONDS = 2


def run(args: argparse.Namespace, connection: Any = None, timer: Timer = SYSTEM_TIMER) -> int:
    known = None
    if getattr(args, "aliases", None):
        from nova_mig.fleet import aliases

        known = aliases.load(args.aliases)
    api = CloudApi(connection or cloud_api.connect(args.os_cloud, args.timeout))
    observer = FleetObserver(api, _progress(), known, timer)
    own = {"audit": _audit, "clean": _clean}.get(args.command)
    command = own or importlib.import_module(f"nova_mig.cmd.{args.command.replace('-', '_')}").run
    return int(command(args, api, observer))


def _progress() -> Callable[[str], None]:
    """A quick read says nothing, and a long one a line every two seconds."""
    last = time.monotonic()

    def report(message: str) -> None:
        nonlocal last
        if time.monotonic() - last > _QUIET_SECONDS or (
            sys.stderr.isatty() and "Reading" in message
        ):
            last = time.monotonic()
            LOG.info("%s", message)

    return report


def _clean_command(args: argparse.Namespace) -> str:
    """It must judge the wait as this audit does, and in the same cloud."""
    given = {"os-cloud": getattr(args, "os_cloud", None), "refresh": args.refresh}
    if args.snapshots:
        given.update({"snapshots": args.snapshots, "max-age": args.max_age})
    flags = (f"--{name}={value}" for name, value in given.items() if value is not None)
    return shlex.join(["nova-mig", "clean", *flags])


def _audit(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    for flag, value in (("--nova-release", args.nova_release), ("--driver", args.driver)):
        if value and not args.snapshots:
            raise BadInput(f"{flag} judges the hosts' snapshots. Add --snapshots.")
    paths = snapshots.files_in(args.snapshots) if args.snapshots else None
    cloud = observer.trees(args.host, args.aggregate)
    cloud = cloud if args.placement_only else observer.complete(cloud)
    seen, unread = ({}, []) if paths is None else snapshots.load(paths, cloud, args.max_age)
    result = survey.survey(cloud, seen, unread, args.refresh, _clean_command(args))
    if args.nova_release:
        result = upgrade.foretell(result, seen, args.nova_release)
    if args.driver:
        result = upgrade.foretell_driver(result, seen, args.driver)
    if args.format == "json":
        print(json.dumps(fleet.as_json(result)))
    elif args.format == "csv":
        print(fleet.as_csv(result, args.by), end="")
    elif args.format == "html":
        from nova_mig.output import page

        print(page.render(result).encode("ascii", "xmlcharrefreplace").decode())
    else:
        fleet.page(terminal.console(), result, args.by or "class")
    return exit_status(result.unchecked, errors=bool(result.errors))


def _clean(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    paths = snapshots.files_in(args.snapshots) if args.snapshots else []
    cloud = observer.all_trees()
    seen, _ = snapshots.load(paths, cloud, args.max_age)
    clean.require_unused(observer, cloud, args.classes)
    due = (r for r in cloud.retired if survey.is_past_its_wait(cloud, r, seen, args.refresh))
    providers = clean.ours(observer, due)
    doomed = [("provider", retired.name, retired.uuid) for retired in providers]
    doomed += [
        ("report", card_provider_name(p.host, p.card), p.uuid)
        for p in clean.dead(cloud, args.max_age)
    ]
    doomed += [("class", name, name) for name in dict.fromkeys(args.classes)]
    placement = observer.placement
    for kind, name, key in doomed if args.yes else ():
        LOG.info("Deleting the %s %s.", kind, name)
        (placement.delete_class if kind == "class" else placement.delete_provider)(key)
    if args.format == "json":
        steps = [{"action": "delete", "kind": kind, "subject": name} for kind, name, _ in doomed]
        print(
            json.dumps(
                {"version": document.VERSION, "dry_run": not args.yes, "steps": steps}, indent=2
            )
        )
        return Exit.DONE
    out = terminal.console()
    for kind, name, _ in () if args.yes else doomed:
        out.print(text(f"Would delete the {kind} {name}."))
    words = [f"{len(doomed)} deleted." if args.yes else "Nothing was changed."]
    if doomed and not args.yes:
        words.append("Add --yes.")
    if kept := len(cloud.retired) - len(providers):
        words.append(f"{count(kept, 'retired provider')} must stay.")
    paragraph(out, " ".join(words), style="bold")
    return Exit.DONE
