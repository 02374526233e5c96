"""nova-mig config generate and check."""

import argparse
import json
import logging
import os

from nova_mig.cmd import flags, host
from nova_mig.cmd.unchecked import report_unchecked
from nova_mig.conf.items import class_rule
from nova_mig.errors import BadInput, Refused, Unavailable
from nova_mig.model.finding import Severity
from nova_mig.report import generated, layouts, terminal
from nova_mig.rules.assessment import Assessment, assess
from nova_mig.rules.case import count
from nova_mig.rules.config import generate, preview
from nova_mig.rules.plan import overdue
from nova_mig.systems.nova import nova_conf

LOG = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    return _generate(args) if args.verb == "generate" else _check(args)


def _is_new(result: Assessment) -> bool:
    cards = result.view.cards.values()
    return all(result.is_new(card) for card in cards)


def _generate(args: argparse.Namespace) -> int:
    try:
        rules = [*map(class_rule, args.class_rule), *flags.options(args).class_rules]
    except ValueError as error:
        raise BadInput(f"--class-rule: {error}.") from None
    result = assess(host.observe(args, new_host=True))
    if result.host.unchecked and not _is_new(result):
        entry = result.host.unchecked[0]
        raise Unavailable(
            f"cannot tell which VFs are in use without {entry.subject}: {entry.reason}"
        )
    try:
        types = [generate.type_named(result.view, text) for text in args.vgpu_type]
    except LookupError as error:
        raise BadInput(f"--vgpu-type: {error}.") from None
    made = generate.generate(result.view, generate.GenerateOptions(rules, args.map_once, types))
    if made.vf_types and not args.nova_mig_conf:
        made.notes.append("The VFs get their types from nova-mig.conf: see --nova-mig-conf.")
    for note in made.notes:
        LOG.warning("nova-mig: %s", note)
    if not (made.groups or made.passthrough):
        raise Refused(
            "there is nothing to map, and a nova.conf with no type would strand providers."
        )
    if args.format == "json":
        print(json.dumps(generated.as_json(made, args.require_verified), indent=2))
    elif args.flavors or args.require_verified:
        print("\n".join(generated.flavors(made, args.require_verified)))
    elif args.nova_mig_conf:
        print(generated.nova_mig_conf(made))
    else:
        print(generated.nova_conf(made))
    return int(bool(overdue.unreadable(result)))


def _check(args: argparse.Namespace) -> int:
    paths = map(os.path.abspath, args.files)
    conf = nova_conf.read(
        [("--config-dir" if os.path.isdir(p) else "--config-file", p) for p in paths], {}
    )
    seen = preview.preview(
        host.observe(args, new_host=True), conf.files, conf.config, args.nova_release
    )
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
    return 1 if report_unchecked(result.unchecked) else 3 if errors else 0
