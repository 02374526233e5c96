"""The commands that only read one host, or its snapshot."""

import argparse
import json
import logging
from dataclasses import replace

from nova_mig.cmd import flags
from nova_mig.cmd.unchecked import report_unchecked
from nova_mig.conf.options import Options
from nova_mig.errors import BadInput, Exit
from nova_mig.host import saved_plan, snapshot
from nova_mig.host.host_systems import THIS_HOST, HostSystems
from nova_mig.host.observe import Observer
from nova_mig.host.site import LiveHost
from nova_mig.model.goals import Goals, LayoutGoals
from nova_mig.model.host import Host
from nova_mig.output import document, status, terminal, text
from nova_mig.rules.host import outlook
from nova_mig.rules.host.assessment import Assessment, assess, under_driver

LOG = logging.getLogger(__name__)


def run(args: argparse.Namespace, systems: HostSystems = THIS_HOST) -> int:
    if args.snapshot and args.layouts:
        raise BadInput("a snapshot holds no declared layouts. Leave out --layouts.")
    options = None if args.snapshot else replace(flags.options(args), new_host=args.layouts)
    host = observe(args, systems, options=options)
    result = assess(host, goals(options, force=args.force, layouts=args.layouts))
    if args.command == "audit" and args.driver:
        result = under_driver(result, args.driver)
    if args.command == "snapshot":
        print(snapshot.dump(result.host))
    elif args.command == "plan":
        _plan(args, result)
    elif args.format == "json":
        report = document.status if args.command == "status" else document.audit
        print(json.dumps(report(result), indent=2))
    else:
        (status.page if args.command == "status" else text.audit)(terminal.console(), result)
    if report_unchecked(result.unchecked):
        return Exit.FAILED
    return Exit.ERRORS_REMAIN if args.command == "audit" and result.errors else Exit.DONE


def goals(options: Options | None, *, force: bool, layouts: bool) -> Goals:
    """With layouts, the declared ones are to be carried out. Otherwise they are only reported."""
    if options is None:
        return Goals(force)
    if layouts:
        return Goals(force, LayoutGoals(options.declared(), from_scratch=True))
    try:
        declared = options.declared()
    except BadInput as error:  # It stops no audit and no repair.
        LOG.warning("nova-mig: warning: %s", error)
        declared = options.layouts
    return Goals(
        force, LayoutGoals(declared, options.keep_free, accepts_wishes=options.accepts_wishes)
    )


def _plan(args: argparse.Namespace, result: Assessment) -> None:
    result = outlook.as_a_run_begins(result)
    later = () if args.layouts else outlook.layout_steps(result)
    result = outlook.with_layouts(result) if args.layouts else result
    if args.out:
        saved_plan.save(args.out, result, layouts=args.layouts)
    if args.format == "json":
        print(json.dumps(document.plan(result, later), indent=2))
    else:
        text.plan(terminal.console(), result, later)


def observe(
    args: argparse.Namespace,
    systems: HostSystems,
    *,
    options: Options | None = None,
    new_host: bool = False,
) -> Host:
    if args.snapshot is None:
        options = options or replace(flags.options(args), new_host=new_host)
        aggregates = args.command in ("plan", "snapshot")
        return LiveHost(Observer(options, aggregates=aggregates, systems=systems)).look()
    own_files = (args.config_file or args.config_dir) and args.command != "config"
    if args.nova_arguments or args.libvirt_uri or own_files:
        raise BadInput(
            "a snapshot holds its own configuration. Leave out the flags that name files."
        )
    host = snapshot.load(args.snapshot)
    release = args.nova_release or host.nova.configured_release
    return replace(host, nova=replace(host.nova, configured_release=release))
