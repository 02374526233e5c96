"""Which files nova-compute reads, and what stands in them."""

import glob
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nova_mig.errors import BadInput
from nova_mig.model.nova import Mistake
from nova_mig.systems.formats import files, ini
from nova_mig.systems.linux.root import Root

Arguments = Sequence[tuple[str, str]]  # Pairs of --config-file or --config-dir, and a path.
_MAX_MISTAKES = 20
_SECTION = re.compile(r"\s*\[([\w .-]{1,80})\]?(\s*[#;].*)?")
_OPTION = re.compile(r"\s+([A-Za-z_][\w-]{0,80})\s*=")


@dataclass(frozen=True)
class File:
    path: str
    text: str  # With its mistakes mended, line for line, so that the rest can still be read.
    assignments: list[ini.Assignment]
    mistakes: list[Mistake]


def _defaults(root: Root, environment: Mapping[str, str], suffix: str) -> Iterator[str]:
    """oslo.config's search, which it can make only in our own root."""
    home = environment.get("HOME", "/nonexistent")
    snap = [f"{environment[key]}/etc/nova" for key in ("SNAP_COMMON", "SNAP") if key in environment]
    for name in ("nova", "nova-compute"):
        folders = (f"{home}/.nova", home, "/etc/nova", "/etc", *snap)
        yield from itertools.islice(filter(root.has, (f"{f}/{name}{suffix}" for f in folders)), 1)


def locate(
    arguments: Arguments, environment: Mapping[str, str], root: Root, command_line: bool
) -> tuple[list[str], list[str]]:
    """The files in load order, and the folders among their sources.

    --config-file leaves oslo.config reading nova.conf.d. Files that are not from nova-compute's
    command line may be copies of a container's, so they get only a folder that is beside them.
    """
    flags = {flag for flag, _ in arguments}
    ordered = []
    if "--config-file" not in flags:
        ordered += [("--config-file", path) for path in _defaults(root, environment, ".conf")]
    if "--config-dir" not in flags:
        beside = {os.path.dirname(path) for _, path in arguments}
        ordered += [
            ("--config-dir", path)
            for path in _defaults(root, environment, ".conf.d")
            if command_line or not arguments or os.path.dirname(path) in beside
        ]
    paths, folders = [], []
    for flag, path in [*ordered, *arguments]:
        if flag == "--config-file":
            paths.append(root.path(path))
        elif os.path.isdir(folder := root.path(path)):
            folders.append(folder)
            paths += [
                root.path(f"{path}/{n}") for n in sorted(glob.glob("*.conf", root_dir=folder))
            ]
        else:
            raise BadInput(f"{folder}: no such directory. Check --nova-config-dir.")
    return paths, folders


def load(path: str) -> File:
    data = files.read_bytes(path, ini.MAX_MIB)
    if b"\0" in data:
        raise BadInput(f"{path}:1: not UTF-8 text. Save the file as UTF-8.")
    lines: list[str] = []
    found: list[tuple[int, str, str]] = []
    for number, line in enumerate(data.splitlines(), 1):
        lines.append(line.decode(errors="replace"))
        if lines[-1].encode() != line:
            found.append((number, "is not UTF-8", "Save the file as UTF-8."))
    if lines and lines[0].startswith("\ufeff"):
        lines[0] = lines[0][1:]
        found.append((1, "begins with a byte order mark", "Save the file as UTF-8 without one."))
    mended = list(lines)
    while len(found) <= _MAX_MISTAKES:
        try:
            assignments = ini.parse(mended)
        except ini.Broken as error:
            found.append((error.line, *_mend(mended, error.line - 1)))
        else:
            mistakes = [Mistake(f"{path}:{n}", f"The line {cause}", fix) for n, cause, fix in found]
            return File(path, "\n".join(mended), assignments, mistakes)
    raise BadInput(
        f"{path}:{found[0][0]}: this and over {_MAX_MISTAKES} more lines cannot be read. Is it the "
        "right file?"
    )


def _mend(lines: list[str], index: int) -> tuple[str, str]:
    """Returns the cause and the fix. They quote only names, since a value may be a password."""
    line = lines[index]
    if match := _SECTION.fullmatch(line.rstrip()):
        lines[index] = f"[{match[1].strip()}]"
        return "is no plain section header", f"Write only this on it: {lines[index]}"
    if match := _OPTION.match(line):
        lines[index] = line.lstrip()
        return "is indented", f"Remove the space before {match[1]}."
    above = [n for n in range(index) if lines[n].strip() and not lines[n].startswith(("#", ";"))]
    if line[:1] in " \t" and line.strip()[:1] in "#;":
        lines[index] = line.lstrip()
        return "is an indented comment", "Remove the space before it."
    if line[:1] in " \t" and above and not lines[above[-1]].startswith("["):
        gap = above[-1] + 1
        lines[gap : index + 1] = [line, *[""] * (index - gap)]
        return "goes on with a value that has ended", f"Remove the gap at line {gap + 1}."
    lines[index] = ""
    return "is neither a section nor an option in one", "Write name = value, below a [section]."


def changed_at(paths: Iterable[str]) -> float:
    """ctime counts too, since mv and cp -p put an old mtime in place. So does a moved link."""
    try:
        stats = (stat for path in paths for stat in _stats(Path(path)))
        return max((max(stat.st_mtime, stat.st_ctime) for stat in stats), default=0)
    except OSError:
        return math.inf


def _stats(path: Path) -> Iterator[os.stat_result]:
    yield path.stat()  # First, since it raises on a loop of links.
    for part in (path, *path.parents):
        # A link in /proc has the time at which it was first looked at.
        if part.is_symlink() and part.parts[1:2] != ("proc",):
            yield part.lstat()
            target = part.parent / part.readlink()
            yield from itertools.islice(_stats(target), 1, None)


def as_arguments(paths: Iterable[str]) -> Arguments:
    """For files and folders that someone has named."""
    whole = map(os.path.abspath, paths)
    return [("--config-dir" if os.path.isdir(path) else "--config-file", path) for path in whole]
