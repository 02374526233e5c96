"""virtqemud and virtnodedevd. Debian ships neither, so there they are built from its source.

Each is only the shell of a daemon. It links to the installed library and loads its driver.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from nova_mig.errors import Unavailable
from nova_mig.lab import cache, paths, sandbox

_DAEMONS = ("virtqemud", "virtnodedevd")
_FEATURES = (
    "driver_libvirtd", "driver_qemu", "driver_remote", "json_c", "pciaccess", "sasl", "udev", "yajl"
)  # fmt: skip
_LINKED = ("libvirt-lxc", "libvirt-qemu", "gio-2.0", "gnutls", "libxml-2.0", "libsasl2", "libtirpc")


def _are_installed() -> bool:
    return all(shutil.which(name, path=sandbox.SEARCH_PATH) for name in _DAEMONS)


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def _version() -> str:
    return _output("dpkg-query", "--show", "--showformat=${source:Upstream-Version}", "libvirt0")


def _built() -> Path:
    return cache.place("daemons", _version(), _FEATURES)


def install() -> None:
    """Called outside the lab, which has no network."""
    if _are_installed():
        return
    if not all(map(shutil.which, ("apt-get", "meson", "ninja"))):
        raise Unavailable(
            "libvirt: modular needs virtqemud and virtnodedevd, "
            "or on Debian the packages of bindep.txt to build them."
        )
    cache.fill(_built(), _build)


def put_in_place() -> None:
    """Called inside the lab."""
    for name in () if _are_installed() else _DAEMONS:
        shutil.copy(_built() / name, paths.PROGRAMS)


def _download(folder: Path) -> Path:
    """With lists of its own, so that the machine's apt is left as it is."""
    (folder / "lists/partial").mkdir(parents=True)
    for file in (*Path("/etc/apt").glob("*.list"), *Path("/etc/apt").glob("sources.list.d/*")):
        text = re.sub(r"(?m)^(Types: )?deb(?=\s)", r"\1deb-src", file.read_text())
        (folder / file.name).write_text(text)
    settings = {
        "Dir::Etc::SourceList": os.devnull,
        "Dir::Etc::SourceParts": folder,
        "Dir::State::Lists": folder / "lists",
        "Dir::Cache": folder,
        "APT::Sandbox::User": "root",
    }
    apt = ("env", f"--chdir={folder}", "apt-get", *(f"-o{k}={v}" for k, v in settings.items()))
    _output(*apt, "update")  # Some of the machine's repositories may have no sources.
    sandbox.call(*apt, "source", "--download-only", "libvirt")
    archive = folder / f"libvirt_{_version()}.orig.tar.xz"
    sandbox.call("tar", "--extract", f"--file={archive}", f"--directory={folder}")
    return folder / f"libvirt-{_version()}"


def _build() -> None:
    print(f"nova-mig-lab: building libvirt's modular daemons in {_built()}", file=sys.stderr)
    source = _download(scratch := _built() / "scratch")
    known, build = (source / "meson_options.txt").read_text(), source / "build"
    features = (f"-D{name}=enabled" for name in _FEATURES if f"option('{name}'" in known)
    plain = ("--auto-features=disabled", "--buildtype=plain", "-Dsystem=true", "-Drunstatedir=/run")
    accounts = ("-Dqemu_user=root", "-Dqemu_group=root")
    sandbox.call("meson", "setup", *plain, *accounts, *features, build, source)
    # Only the libraries, which are not built, name these as what they need.
    targets = _output("ninja", "-C", str(build), "-t", "targets", "all")
    sandbox.call("ninja", "-C", build, *re.findall(r"(?m)^(src/\S+_protocol\.h):", targets))
    libraries = _output("pkg-config", "--libs", *_LINKED).split()
    for name in _DAEMONS:
        inputs = _output("ninja", "-C", str(build), "-t", "query", f"src/{name}").split()
        parts = [word for word in inputs if word.endswith((".o", ".a")) and word.startswith("src/")]
        sandbox.call("ninja", "-C", build, *parts)
        objects = (build / part for part in parts)
        sandbox.call("cc", "-rdynamic", "-o", _built() / name, *objects, *libraries)
    shutil.rmtree(scratch)
