"""Debian packages that are unpacked and not installed, since that would start their servers."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from nova_mig.errors import Unavailable
from nova_mig.lab import cache, sandbox


def place(names: tuple[str, ...]) -> Path:
    return cache.place("packages", names, platform.freedesktop_os_release())


def unpack(names: tuple[str, ...]) -> None:
    """Into their place, with what they depend on and the machine lacks."""
    folder, wanted = place(names), " and ".join(names)
    print(f"nova-mig-lab: unpacking {wanted} into {folder}", file=sys.stderr)
    if not shutil.which("apt-get"):
        raise Unavailable(f"this needs Debian or Ubuntu, from which it takes {wanted}.")
    try:
        _download(names)
    except Unavailable:
        if os.geteuid():
            raise Unavailable(f"apt-get cannot download {wanted}. Run apt-get update.") from None
        sandbox.call("apt-get", "update")
        _download(names)
    for package in folder.glob("*.deb"):
        sandbox.call("dpkg-deb", "--extract", package, folder)
        package.unlink()


def _download(names: tuple[str, ...]) -> None:
    simulate = ["apt-get", "install", "--simulate", "--no-install-recommends", *names]
    planned = subprocess.run(simulate, capture_output=True, text=True, check=False).stdout
    needed = re.findall(r"^Inst (\S+)", planned, re.MULTILINE)
    sandbox.call("env", f"--chdir={place(names)}", "apt-get", "download", *{*names, *needed})
