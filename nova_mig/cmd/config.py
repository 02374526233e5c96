"""nova-mig config generate, check and move."""

import argparse
import json
import logging
import os
from dataclasses import replace

from nova_mig.cmd import flags, host
from nova_mig.cmd.unchecked import exit_status
from nova_mig.conf.items import class_rule
from nova_mig.errors import BadInput, Exit, Refused, Unavailable
from nova_mig.host.host_systems import THIS_HOST, HostSystems
from nova_mig.model.finding import Severity
from nova_mig.model.nova import NovaCompute
from nova_mig.output import document, generated, layouts, terminal
from nova_mig.output import move as move_report
from nova_mig.rules.host.assessment import Assessment, assess
from nova_mig.rules.host.config import generate, move, preview
from nova_mig.rules.host.config.pci_lines import Choices
from nova_mig.rules.host.join import vgpu_types
from nova_mig.rules.host.join.state import JoinedHost
from nova_mig.rules.host.plan import overdue
from nova_mig.rules.words import count
from nova_mig.systems.nova import nova_conf, nova_files, provider_config

LOG = logging.getLogger(__name__)


def run(args: argparse.Namespace, systems: HostSystems = THIS_HOST) -> int:
    return {"generate": _generate, "check": _check, "move": _move}[args.verb](args, systems)


def _is_new(result: Assessment) -> bool:
    cards = result.view.cards.values()
    return all(result.is_new(card) for card in cards)


def type_named(view: JoinedHost, text: str) -> str:
    try:
        return vgpu_types.named(view, text)
    except LookupError as error:
        raise BadInput(f"--vgpu-type: {error}.") from None


def _look(args: argparse.Namespace, systems: HostSystems) -> tuple[Assessment, Choices]:
    try:
        flag_rules = list(map(class_rule, args.class_rule))
    except ValueError as error:
        raise BadInput(f"--class-rule: {error}.") from None
    rules = flags.options(args).class_rules
    result = assess(host.observe(args, systems, new_host=True))
    if result.host.unchecked and not _is_new(result):
        entry = result.host.unchecked[0]
        raise Unavailable(
            f"cannot tell which VFs are in use without {entry.subject}: {entry.reason}"
        )
    types = [type_named(result.view, text) for text in args.vgpu_type]
    return result, Choices(rules, flag_rules, types)


def _generate(args: argparse.Namespace, systems: HostSystems) -> int:
    result, choices = _look(args, systems)
    choices = replace(choices, with_list=args.nova_mig_conf)
    made = generate.generate(result.view, choices, map_once=args.map_once)
    had = {vgpu.vf: vgpu.type for vgpu in result.host.mdevs if vgpu.active}
    unlisted = any(had.get(vf) != kind for c in made.passthrough for vf, kind in c.vf_types.items())
    if unlisted and not args.nova_mig_conf:
        made.notes.append(
            "Some of these VFs do not have their vGPU yet. Before the restart, run nova-mig layout "
            "set, or put the output of --nova-mig-conf in nova-mig.conf and run nova-mig apply."
        )
    if args.require_verified and made.passthrough:
        made.notes.append(
            "--require-verified cannot work on a card without mdevs, since Nova wipes the traits "
            "of its provider. Its flavor needs none: nova-mig's fences last there."
        )
    for note in made.notes:
        LOG.warning("nova-mig: %s", note)
    if not (made.groups or made.passthrough):
        raise Refused(
            "there is nothing to map, and a nova.conf with no type would strand providers."
        )
    if args.provider_yaml and (args.units or args.flavors or args.require_verified):
        raise BadInput(
            "--provider-yaml prints that file alone. Ask for the flavors in a second run."
        )
    if (args.provider_yaml or args.units) and not made.all_units:
        raise Refused(
            "no card here has a class of whole MIG slices, so there are no units to count."
        )
    if args.format == "json":
        print(json.dumps(generated.as_json(made, args.require_verified, args.units), indent=2))
    elif args.provider_yaml:
        print(generated.provider_yaml(made), end="")
    elif args.flavors or args.require_verified or args.units:
        print("\n".join(generated.flavors(made, args.require_verified, args.units)))
    elif args.nova_mig_conf and not made.passthrough:
        LOG.warning("nova-mig: every card has mdevs, so nova-mig.conf needs no list of VFs.")
    elif args.nova_mig_conf:
        print(generated.nova_mig_conf(made))
    else:
        print(generated.nova_conf(made))
    return Exit.FAILED if overdue.unreadable(result) else Exit.DONE


def _move(args: argparse.Namespace, systems: HostSystems) -> int:
    result, choices = _look(args, systems)
    if not result.is_mapped:
        raise Refused("nova.conf gives no mapping to move from. Run nova-mig audit.")
    seen = move.preview(result, choices)
    if args.format == "json":
        unchecked = document.unchecked(result.unchecked)
        print(json.dumps({**move_report.as_json(seen), "unchecked": unchecked}, indent=2))
    else:
        move_report.page(terminal.console(), seen)
    return exit_status(result.unchecked, errors=bool(seen.servers or seen.obstacles))


def _with_files(args: argparse.Namespace, nova: NovaCompute) -> NovaCompute:
    """What is not named stays as the host has it."""
    yamls = [path for path in args.files if path.lower().endswith((".yaml", ".yml"))]
    if confs := [path for path in args.files if path not in yamls]:
        conf = nova_conf.read(nova_files.as_arguments(confs), {})
        nova = replace(nova, files=conf.files, config=conf.config)
        if nova.provider_files.folder not in ("", conf.provider_folder) and not yamls:
            raise BadInput(
                f"{confs[-1]}: it moves provider_config_location. Name the .yaml files that will "
                f"be in {conf.provider_folder} too, or undo that."
            )
    for path in (path for path in yamls if not os.path.exists(path)):
        raise BadInput(f"{path}: no such file. Check the path.")
    return replace(nova, provider_files=provider_config.read(yamls)) if yamls else nova


def _check(args: argparse.Namespace, systems: HostSystems) -> int:
    # The flag names the next release. Only where none is detected is it the present one too.
    now = host.observe(args, systems, new_host=True)
    seen = preview.preview(now, _with_files(args, now.nova), args.nova_release)
    result, release = seen.result, seen.result.host.nova.release
    errors = sum(found.severity is Severity.ERROR for found in seen.findings)
    nova = f"Nova {release}" if release else "Nova"
    if result.unchecked:
        verdict = f"NOT CHECKED: {', '.join(entry.subject for entry in result.unchecked)}."
    elif errors:
        verdict = f"Do not restart {nova} with these files yet: {count(errors, 'error')}."
    else:
        verdict = (
            f"Nothing in this mapping stops {nova}. {count(len(seen.changes), 'VF')} would change."
        )
    if args.format == "json":
        print(json.dumps(layouts.preview_json(seen), indent=2))
    else:
        layouts.preview(terminal.console(), seen, f"{result.host.name}: {verdict}")
    return exit_status(result.unchecked, errors=bool(errors))
