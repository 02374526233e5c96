"""The admin's commands that read a whole cloud: audit, explain and clean."""

import argparse
import json
import logging
import shlex
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nova_mig.cmd.unchecked import report_unchecked
from nova_mig.errors import BadInput
from nova_mig.fleet import clean, snapshots
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Flavor
from nova_mig.model.nova import DEFAULT_REFRESH
from nova_mig.report import document, fleet, terminal
from nova_mig.report.terminal import paragraph, table, text
from nova_mig.rules.case import count
from nova_mig.rules.fleet import explain, specs, survey, upgrade
from nova_mig.systems.openstack import cloud_api
from nova_mig.systems.openstack.cloud_api import CloudApi

LOG = logging.getLogger(__name__)
_QUIET_SECONDS = 2


def run(args: argparse.Namespace, connection: Any = None) -> int:
    known = None
    if args.command != "clean" and args.aliases:
        from nova_mig.fleet import aliases

        known = aliases.load(args.aliases)
    api = CloudApi(connection or cloud_api.connect(args.os_cloud, args.timeout))
    observer = FleetObserver(api, _progress(), known)
    if args.command == "quota":
        from nova_mig.cmd import quota

        return quota.run(args, api, observer)
    return {"audit": _audit, "explain": _explain, "clean": _clean}[args.command](
        args, api, observer
    )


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


def _refresh(args: argparse.Namespace) -> int:
    """With snapshots to tell each host's setting, a host that has none waits for ever."""
    if args.refresh is None:
        return 0 if args.snapshots else DEFAULT_REFRESH
    return int(args.refresh)


def _clean_command(args: argparse.Namespace) -> str:
    """It must judge the wait as this audit does, and in the same cloud."""
    given = {"os-cloud": getattr(args, "os_cloud", None), "refresh": args.refresh}
    if args.snapshots:
        given.update({"snapshots": args.snapshots, "max-age": args.max_age})
    flags = (f"--{name}={value}" for name, value in given.items() if value is not None)
    return shlex.join(["nova-mig", "clean", *flags])


def _audit(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    if args.nova_release and not args.snapshots:
        raise BadInput("--nova-release judges the hosts' snapshots. Add --snapshots.")
    paths = snapshots.files_in(args.snapshots) if args.snapshots else None
    cloud = observer.trees(args.host, args.aggregate)
    cloud = cloud if args.placement_only else observer.complete(cloud)
    seen, unread = ({}, []) if paths is None else snapshots.load(paths, cloud, args.max_age)
    result = survey.survey(cloud, seen, unread, _refresh(args), _clean_command(args))
    if args.nova_release:
        result = upgrade.foretell(result, seen, args.nova_release)
    if args.format == "json":
        print(json.dumps(fleet.as_json(result)))
    elif args.format == "csv":
        print(fleet.as_csv(result, args.by), end="")
    elif args.format == "html":
        from nova_mig.report import page

        print(page.render(result).encode("ascii", "xmlcharrefreplace").decode())
    else:
        fleet.page(terminal.console(), result, args.by or "class")
    return 1 if report_unchecked(result.unchecked) else 3 if result.errors else 0


def _flavor(observer: FleetObserver, name: str) -> Flavor:
    known = observer.compute.flavors()
    found = [f for f in known if f.id == name] or [f for f in known if f.name == name]
    if not found:
        gpus = sorted(
            flavor.name for flavor in known if specs.slices(flavor, set()) or specs.aliases(flavor)
        )
        raise BadInput(f"Nova has no flavor {name}. Those with a GPU: {', '.join(gpus) or 'none'}.")
    return found[0]


def _explain(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    from nova_mig.fleet import limits

    flavor, cloud = _flavor(observer, args.flavor), observer.all_trees()
    if missing := sorted(set(specs.aliases(flavor)) - set(cloud.aliases or ())):
        fix = "Add it for nova-api" if args.aliases else "Name nova-api's nova.conf with --aliases"
        raise BadInput(f"{flavor.name} asks for the alias {missing[0]}, which is not known. {fix}.")
    if not explain.wanted(cloud, flavor):
        raise BadInput(
            f"{flavor.name} asks for no slice. Give it a property like resources:CLASS=1."
        )
    cloud = replace(cloud, hypervisors=observer.attempt("services", observer.compute.hypervisors))
    quota = observer.attempt("quota", lambda: limits.of_project(args.project, api, observer)) or {}
    own = {name: n for name, n in specs.on_the_root(flavor).items() if name != "DISK_GB"}
    able = observer.attempt("the hosts' sizes", lambda: observer.placement.able_to_give(own))
    asked = specs.query(flavor, cloud.aliases)
    candidates = observer.attempt("candidates", lambda: observer.placement.candidates(asked))
    stages = list(explain.stages(cloud, flavor, quota, able, candidates))
    fits = stages[-1].fits
    unlimited = sorted(set(explain.limited(cloud, flavor)) - set(quota)) if quota else []
    if args.format == "json":
        report = {"version": document.VERSION, "flavor": flavor.name, "fits": fits}
        rows = [{"check": s.name, "fits": s.fits, "detail": s.detail} for s in stages]
        unchecked = document.unchecked(observer.unchecked)
        print(json.dumps({**report, "checks": rows, "unchecked": unchecked}, indent=2))
    else:
        out = terminal.console()
        cells = [[text(s.name), text(str(s.fits)), text(s.detail)] for s in stages]
        table(out, ["CHECK", "FIT", ""], cells)
        for name in unlimited if fits else ():
            paragraph(
                out,
                f"{name} has no registered limit, which unified limits before Nova 31 take for 0.",
            )
        most = "At most " if observer.unchecked else ""
        verdict = (
            f"{most}{count(fits, 'more server')} would fit."
            if fits
            else f"it stops at {stages[-1].name}."
        )
        paragraph(out, f"{flavor.name}: {verdict}", style="bold")
    return 1 if report_unchecked(observer.unchecked) else 0 if fits else 3


def _clean(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    paths = snapshots.files_in(args.snapshots) if args.snapshots else []
    cloud = observer.all_trees()
    seen, _ = snapshots.load(paths, cloud, args.max_age)
    clean.require_unused(observer, cloud, args.classes)
    due = (r for r in cloud.retired if survey.is_past_its_wait(cloud, r, seen, _refresh(args)))
    providers = clean.ours(observer, due)
    doomed = [("provider", retired.name, retired.uuid) for retired in providers]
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
        return 0
    out = terminal.console()
    for kind, name, _ in () if args.yes else doomed:
        out.print(text(f"Would delete the {kind} {name}."))
    words = [f"{len(doomed)} deleted." if args.yes else "Nothing was changed."]
    if doomed and not args.yes:
        words.append("Add --yes.")
    if kept := len(cloud.retired) - len(providers):
        words.append(f"{count(kept, 'retired provider')} must stay.")
    paragraph(out, " ".join(words), style="bold")
    return 0
