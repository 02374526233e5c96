"""nova-mig quota show and sync."""

import argparse
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nova_mig.cmd.unchecked import exit_status, fleet_status
from nova_mig.conf import shares
from nova_mig.errors import Unavailable
from nova_mig.fleet import apply
from nova_mig.fleet.limits import spell
from nova_mig.fleet.observe import FleetObserver
from nova_mig.model.cloud import Cloud, Share
from nova_mig.model.fleet_plan import FleetPlan, Request, Result, SetLimit
from nova_mig.model.host import Unchecked
from nova_mig.output import document, terminal
from nova_mig.output.terminal import paragraph, table, text
from nova_mig.rules.fleet.audit import quota, specs
from nova_mig.rules.fleet.audit.quota import Write
from nova_mig.rules.nova import pci
from nova_mig.rules.words import count
from nova_mig.systems.openstack.cloud_api import CloudApi
from nova_mig.systems.openstack.identity import FILTERED, Identity

LOG = logging.getLogger(__name__)


def run(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    return _show(args, api, observer) if args.verb == "show" else _sync(args, api, observer)


def _name(projects: Mapping[str, tuple[str, ...]], key: str | None) -> str:
    return "(default)" if key is None else projects.get(key, (key,))[0]


def _warn_of_aliases(cloud: Cloud, classes: Iterable[str]) -> None:
    if (names := specs.pci_classes(cloud).intersection(classes)) and not specs.limits_aliases(
        cloud
    ):
        LOG.warning(
            "nova-mig: flavors reach %s by an alias, and Nova before %d enforces no limit there.",
            ", ".join(sorted(names)),
            pci.LIMITS_ALIASES,
        )


def _show(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    cloud, identity = observer.all_trees(), Identity(api)
    have = quota.supply(cloud)
    _warn_of_aliases(cloud, have.possible)
    limits, projects = identity.limits(), identity.projects()
    classes = sorted({*have.possible, *filter(specs.looks_like_gpu, limits.registered)})
    # Those that use a class under its default have no row in Keystone, so only Nova knows them.
    owners = observer.attempt("servers", observer.compute.servers) or ()
    keys = {
        s.project for s in owners if specs.slices(s.flavor, set(classes)) or specs.aliases(s.flavor)
    }
    keys |= {project for project, name in limits.overrides if name in classes}
    used = {key: observer.placement.usages(key) for key in sorted(keys)}
    entries = [
        {
            "class": name,
            "capacity": have.sure[name],
            "used": have.used[name],
            "registered": limits.registered.get(name),
            "projects": [
                {
                    "id": key,
                    "name": _name(projects, key),
                    "used": held.get(name, 0),
                    "limit": limits.of(key, name),
                }
                for key, held in used.items()
                if held.get(name) or (key, name) in limits.overrides
            ],
        }
        for name in classes
    ]
    unchecked = [
        *observer.unchecked,
        *([] if limits.complete else [Unchecked("limits", FILTERED)]),
    ]
    if args.format == "json":
        report = {"version": document.VERSION, "classes": entries}
        print(json.dumps({**report, "unchecked": document.unchecked(unchecked)}, indent=2))
    else:
        _print_classes(entries)
    return exit_status(unchecked)


def _print_classes(entries: list[document.Document]) -> None:
    out, rows = terminal.console(), []
    if not entries:
        paragraph(out, "No provider offers a GPU class, and no limit is registered for one.")
        return
    for entry in entries:
        figures = (entry["capacity"], entry["used"], spell(entry["registered"]))
        rows.append([entry["class"], "(all; default)", *figures])
        rows += [
            [entry["class"], p["name"], "", p["used"], spell(p["limit"])] for p in entry["projects"]
        ]
    cells = [[text(str(value)) for value in row] for row in rows]
    table(out, ["CLASS", "PROJECT", "CAPACITY", "USED", "LIMIT"], cells, numbers=True, names=2)
    if bare := [entry["class"] for entry in entries if entry["registered"] is None]:
        out.print()
        paragraph(
            out,
            f"No limit is registered for {', '.join(bare)}. Under unified limits that means 0 up "
            "to Nova 30, and by default no limit from 31. nova-mig quota sync registers one.",
            style="yellow",
        )


def _sync(args: argparse.Namespace, api: CloudApi, observer: FleetObserver) -> int:
    wanted = shares.load(args.shares)
    cloud, identity = observer.with_totals(observer.all_trees()), Identity(api)
    have = quota.supply(cloud)
    limits, projects = identity.limits(), identity.projects()
    if not limits.complete:
        raise Unavailable(FILTERED)
    resolved = shares.resolve(wanted, projects)
    _warn_of_aliases(cloud, {*wanted.defaults, *(share.resource_class for share in resolved)})
    for name in sorted({share.resource_class for share in resolved}):
        if name in specs.pci_classes(cloud) and name not in have.possible:
            LOG.warning("nova-mig: %s is a PCI device's. To count it, add --aliases.", name)
        elif name not in have.possible:
            LOG.warning("nova-mig: no VF offers %s now.", name)
        elif have.is_doubtful(name):
            LOG.warning("nova-mig: cards with %s are fenced or overstated. Audit them.", name)
    for name, default in wanted.defaults.items():
        if (now := limits.registered.get(name, default)) != default:
            LOG.warning(
                "nova-mig: the default of %s stays %s. Keystone changes it only once no project "
                "has a limit on the class: see openstack registered limit set.",
                name,
                spell(now),
            )
    limits = replace(limits, used=_use(observer, have, projects, resolved, wanted.defaults))
    writes = list(quota.plan(resolved, wanted.defaults, have, limits, shrink=args.shrink))
    due = {
        w: SetLimit(w.project, w.resource_class, w.before, w.after) for w in writes if not w.held
    }
    plan = FleetPlan(Request("quota sync", may_shrink=args.shrink), tuple(due.values()))
    cloud = replace(cloud, limits=limits)
    outcome = apply.run(observer, cloud, plan, args.record, really=not args.dry_run)
    results = dict(zip(due, outcome.results, strict=True))
    _print_writes(args, writes, results, projects, list(quota.losers(writes, limits)))
    failures = [
        Unavailable(f"{write.resource_class} of {_name(projects, write.project)}: {result.error}")
        for write, result in results.items()
        if result.error
    ]
    return fleet_status(failures)


def _use(
    observer: FleetObserver,
    have: quota.Supply,
    projects: Iterable[str],
    resolved: Sequence[Share],
    defaults: Mapping[str, int],
) -> dict[tuple[str, str], int]:
    """It costs a request for each project, so all are asked only if one may be over a default."""
    names = {*defaults, *(share.resource_class for share in resolved)}
    binds_all = any(have.used[name] > default for name, default in defaults.items())
    keys = projects if binds_all else {share.project for share in resolved}
    used = {key: observer.placement.usages(key) for key in sorted(keys)}
    return {(key, name): n for key, own in used.items() for name, n in own.items() if name in names}


def _print_writes(
    args: argparse.Namespace,
    writes: list[Write],
    results: Mapping[Write, Result],
    projects: Mapping[str, tuple[str, ...]],
    losers: Sequence[tuple[str, str, int, int]],
) -> None:
    errors = {write: str(result.error) for write, result in results.items() if result.error}

    def state(write: Write) -> str:
        if write.held:
            return "held"
        return "failed" if write in errors else results[write].state.value

    if args.format == "json":
        steps = [
            {
                "class": w.resource_class,
                "project": w.project,
                "before": w.before,
                "after": w.after,
                "state": state(w),
                "error": errors.get(w),
            }
            for w in writes
        ]
        losing = [
            dict(zip(("project", "class", "limit", "used"), row, strict=True)) for row in losers
        ]
        print(json.dumps({"version": document.VERSION, "steps": steps, "losing": losing}, indent=2))
    else:
        out = terminal.console()
        rows = [
            [
                w.resource_class,
                _name(projects, w.project),
                spell(w.before),
                spell(w.after),
                state(w),
            ]
            for w in writes
        ]
        if rows:
            table(
                out, ["CLASS", "PROJECT", "FROM", "TO", ""], [list(map(text, row)) for row in rows]
            )
        for key, name, limit, used in losers:
            words = f"{_name(projects, key)} uses {used} {name}, and its limit falls to {limit}."
            paragraph(out, words, style="yellow")
        held = sum(write.held for write in writes)
        changed = count(len(writes) - held - len(errors), "limit")
        more = f" {held} would shrink a quota, which takes --shrink." if held else ""
        paragraph(
            out, f"{changed} {'would change' if args.dry_run else 'changed'}.{more}", style="bold"
        )
