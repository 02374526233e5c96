"""nova-mig doctor."""

import argparse
import json
from importlib import metadata

from nova_mig.cmd import flags
from nova_mig.errors import Exit
from nova_mig.host import doctor
from nova_mig.model.checkup import Check, Result
from nova_mig.output import document, terminal
from nova_mig.rules.words import count

_STYLES = {Result.OK: "", Result.WARNING: "yellow", Result.FAILED: "bold red"}


def run(args: argparse.Namespace) -> int:
    options = flags.options(args)
    options.declared()
    source = f"options from {', '.join(options.files)}" if options.files else "default options"
    checks = [Check("nova-mig", Result.OK, f"{metadata.version('nova-mig')}, {source}")]
    out = terminal.console()
    checks += doctor.examine(options)
    failed = sum(check.result is Result.FAILED for check in checks)
    if args.format == "json":
        rows = [{"check": c.name, "result": c.result.value, "detail": c.detail} for c in checks]
        print(json.dumps({"version": document.VERSION, "checks": rows}, indent=2))
    else:
        for check in checks:
            label = f"{check.result.value:8}{check.name:14}"
            terminal.paragraph(out, check.detail, label, _STYLES[check.result])
        verdict = f"{count(failed, 'check')} failed." if failed else "nova-mig can work here."
        terminal.paragraph(
            out, f"{verdict} nova-mig audit checks the GPUs themselves.", style="bold"
        )
    return Exit.FAILED if failed else Exit.DONE
