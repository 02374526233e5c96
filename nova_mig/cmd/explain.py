"""nova-mig explain."""

import argparse
import dataclasses
import json
from dataclasses import replace

from nova_mig.cmd.unchecked import exit_status
from nova_mig.errors import BadInput
from nova_mig.fleet import limits, servers
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Flavor
from nova_mig.output import document, terminal
from nova_mig.output.terminal import paragraph, table, text
from nova_mig.rules.fleet.audit import explain, specs
from nova_mig.rules.fleet.plan import destinations
from nova_mig.rules.words import count
from nova_mig.systems.openstack.cloud_api import CloudApi


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    if (args.flavor is None) == (args.server is None) or (args.server and args.project):
        raise BadInput("name either a flavor, or a server with --server and no --project.")
    return _flavor(args, api, observer) if args.server is None else _server(args, observer)


def flavor_named(observer: FleetObserver, name: str) -> Flavor:
    known = observer.compute.flavors()
    found = [f for f in known if f.id == name] or [f for f in known if f.name == name]
    if not found:
        gpus = sorted(
            flavor.name for flavor in known if specs.slices(flavor, set()) or specs.aliases(flavor)
        )
        raise BadInput(f"Nova has no flavor {name}. Those with a GPU: {', '.join(gpus) or 'none'}.")
    return found[0]


def _flavor(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    flavor, cloud = flavor_named(observer, args.flavor), observer.all_trees()
    if missing := sorted(set(specs.aliases(flavor)) - set(cloud.aliases or ())):
        fix = "Add it for nova-api" if args.aliases else "Name nova-api's nova.conf with --aliases"
        raise BadInput(f"{flavor.name} asks for the alias {missing[0]}, which is not known. {fix}.")
    if not explain.wanted(cloud, flavor):
        raise BadInput(
            f"{flavor.name} asks for no slice. Give it a property like resources:CLASS=1."
        )
    cloud = replace(cloud, hypervisors=observer.attempt("services", observer.compute.hypervisors))
    quota = observer.attempt("quota", lambda: limits.of_project(args.project, api, observer)) or {}
    ways = specs.ways_on_the_root(flavor)
    able = observer.attempt("the hosts' sizes", lambda: observer.hosts_with_room(ways))
    candidates = observer.attempt("candidates", lambda: observer.candidates(flavor))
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
    return exit_status(observer.unchecked, errors=not fits)


def _server(args: argparse.Namespace, observer: FleetObserver) -> int:
    server, cloud = servers.named(observer, args.server), observer.with_hosts(observer.all_trees())
    source = next((node for node in cloud.nodes if node.name == server.node), None)
    mover = source and servers.Finder(observer).read(server.uuid, source)
    found = destinations.of(cloud, source, mover) if source and mover else None
    if found is None:
        raise BadInput(f"server {server.uuid} holds no slice on a host, so there is none to move.")
    cold, live = sum(each.cold for each in found), sum(each.live for each in found)
    if args.format == "json":
        report = {"version": document.VERSION, "server": server.uuid, "host": server.node}
        hosts = [dataclasses.asdict(each) for each in found]
        unchecked = document.unchecked(observer.unchecked)
        print(json.dumps({**report, "destinations": hosts, "unchecked": unchecked}, indent=2))
    else:
        out, words = terminal.console(), {True: "yes", False: "no"}
        rows = [[each.host, words[each.cold], words[each.live], each.why] for each in found]
        if rows:
            table(out, ["HOST", "COLD", "LIVE", ""], [list(map(text, row)) for row in rows])
        verdict = f"it can move to {count(cold, 'host')}, and live to {live}."
        paragraph(
            out, f"{server.uuid}: {verdict if rows else 'no other host has a GPU.'}", style="bold"
        )
    return exit_status(observer.unchecked, errors=not cold)
