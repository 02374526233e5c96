"""The admin's commands that read a whole cloud. audit is here."""

import argparse
import importlib
import json
import logging
import shlex
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nova_mig.cmd.unchecked import exit_status
from nova_mig.errors import BadInput
from nova_mig.fleet import dead_hosts, snapshots
from nova_mig.fleet.observe import FleetObserver
from nova_mig.output import fleet, terminal
from nova_mig.rules.fleet.audit import survey, upgrade
from nova_mig.rules.fleet.audit.survey import Survey
from nova_mig.systems.linux.timer import SYSTEM_TIMER, Timer
from nova_mig.systems.openstack import cloud_api
from nova_mig.systems.openstack.cloud_api import CloudApi

LOG = logging.getLogger(__name__)
_QUIET_SECONDS = 2


def run(args: argparse.Namespace, connection: Any = None, timer: Timer = SYSTEM_TIMER) -> int:
    known = None
    if getattr(args, "aliases", None):
        from nova_mig.fleet import aliases

        known = aliases.load(args.aliases)
    api = CloudApi(connection or cloud_api.connect(args.os_cloud, args.timeout))
    observer = FleetObserver(api, _progress(), known, timer)
    if args.command == "audit":
        return _audit(args, api, observer)
    module = importlib.import_module(f"nova_mig.cmd.{args.command.replace('-', '_')}")
    return int(module.run(args, api, observer))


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
    if args.by and args.format == "prometheus":
        raise BadInput("the metrics have capacity by host and class. Leave out --by.")
    paths = snapshots.files_in(args.snapshots) if args.snapshots else None
    cloud = observer.trees(args.host, args.aggregate)
    cloud = cloud if args.placement_only else observer.complete(cloud)
    seen, unread = ({}, []) if paths is None else snapshots.load(paths, cloud, args.max_age)
    result = survey.survey(cloud, seen, unread, args.refresh, _clean_command(args))
    result = dead_hosts.with_advice(observer, result)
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

        print(page.render(result))
    elif args.format == "prometheus":
        result = _print_metrics(observer, result)
    else:
        fleet.page(terminal.console(), result, args.by or "class")
    return exit_status(result.unchecked, errors=bool(result.errors))


def _print_metrics(observer: FleetObserver, result: Survey) -> Survey:
    from nova_mig.fleet import availability
    from nova_mig.output import fleet_metrics

    cloud, earlier, rooms = result.cloud, len(observer.unchecked), []
    if cloud.flavors and cloud.hypervisors is not None:
        aggregates = observer.attempt("aggregates", observer.compute.aggregates)
        rooms = availability.count(observer, replace(cloud, aggregates=aggregates), cloud.flavors)
    result = replace(result, unchecked=(*result.unchecked, *observer.unchecked[earlier:]))
    print(fleet_metrics.render(result, rooms), end="")
    return result
