"""nova-mig install."""

import argparse
import json
import os
import re
import sysconfig
from pathlib import Path

from nova_mig.cmd import completion
from nova_mig.errors import BadInput, Exit
from nova_mig.host import shipped
from nova_mig.output import document, terminal
from nova_mig.rules.words import count

_PLAIN = re.compile(r"[\w/][\w./:@+-]*", re.ASCII)  # It goes into units and a shell script.
_MARKS = {"/run/.containerenv": "podman", "/.dockerenv": "docker"}  # Each makes its own.


def _engine() -> str | None:
    """The one that runs us has the image, whichever others the host has."""
    if named := os.environ.get("NOVA_MIG_ENGINE"):
        if not _PLAIN.fullmatch(named):
            raise BadInput(f"NOVA_MIG_ENGINE: {named!r} is no program. Give podman or docker.")
        return named
    return next((engine for mark, engine in _MARKS.items() if os.path.exists(mark)), None)


def _wanted(image: str | None) -> list[shipped.File]:
    if image is not None and not _PLAIN.fullmatch(image):
        raise BadInput(f"--container: {image!r} is no image's name. Give the like of nova-mig:1.")
    programs = sysconfig.get_path("scripts")
    if image is None and not (
        _PLAIN.fullmatch(programs) and os.path.exists(f"{programs}/nova-mig")
    ):
        raise BadInput(
            f"a unit cannot run nova-mig from {programs}. Install it into a virtual environment "
            "with a plain path, such as /opt/nova-mig."
        )
    own = shipped.for_a_container(image, _engine()) if image else shipped.for_programs_in(programs)
    return [*own, *shipped.samples(completion.script("bash"))]


def run(args: argparse.Namespace) -> int:
    if not (root := Path(args.root)).is_dir():
        raise BadInput(f"{root}: no such directory. Check --root.")
    if args.remove and args.container:
        raise BadInput("--remove takes away either kind of install. Leave out --container.")
    if args.remove:
        every = [*shipped.for_programs_in(""), *shipped.for_a_container(""), *shipped.samples("")]
        changes = shipped.removal(root, every, force=args.force)
    else:
        changes = shipped.installation(root, _wanted(args.container), force=args.force)
    for change in () if args.dry_run else changes:
        shipped.make(change)
    if args.format == "json":
        steps = [{"action": each.action, "subject": str(each.path)} for each in changes]
        whole = {"version": document.VERSION, "dry_run": args.dry_run, "steps": steps}
        print(json.dumps(whole, indent=2))
        return Exit.DONE
    out = terminal.console()
    for change in changes:
        out.print(terminal.text(f"{change.action} {change.path}"))
    verdict = f"{count(len(changes), 'file')} {'would change' if args.dry_run else 'changed'}."
    if not args.dry_run and any(change.path.parent == root / shipped.UNITS for change in changes):
        verdict += " Run systemctl daemon-reload."
    terminal.paragraph(out, verdict, style="bold")
    return Exit.DONE
