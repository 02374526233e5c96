"""This project as others get it: as an archive, and as a repository."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def copy_to(folder):
    """The files of the work tree that git does not ignore, with no history."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file() or (ROOT / name).is_symlink():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    return folder


def repository_in(folder):
    """With the work tree's uncommitted changes too. Returns its URL."""
    copy_to(folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in ("init -q", "add -A", "commit -qm test"):
        subprocess.run([*git, *words.split()], cwd=folder, check=True)
    return f"git+file://localhost{folder}"  # pip before 24 takes no URL without a host.


def archive_of(repository, revision, folder):
    folder.mkdir()
    tar = subprocess.check_output(["git", "archive", revision], cwd=repository)
    subprocess.run(["tar", "x"], input=tar, cwd=folder, check=True)
    return folder


def _needed_below(folders):
    places = {str(ROOT), sys.prefix, sys.base_prefix}
    return sorted(p for p in places if any(Path(p).is_relative_to(top) for top in folders))


def in_spite_of(script, *folders, root=""):
    """That script hides those folders. This one then shows the checkout and Python again."""
    places = list(enumerate(map(shlex.quote, _needed_below(folders))))
    aside = (f"mkdir -p /run/kept/{n}; mount --rbind {place} /run/kept/{n}" for n, place in places)
    back = (f"mkdir -p {root}{p}; mount --rbind /run/kept/{n} {root}{p}" for n, p in places)
    return "\n".join((*aside, script, *back, ""))
