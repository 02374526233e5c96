"""This project as others get it: as an archive, and as a repository."""

import shutil
import subprocess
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
