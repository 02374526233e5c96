"""RabbitMQ, qemu-img and Glance. Only a cloud needs them, so the first one downloads them."""

import os
import sys
from pathlib import Path

from nova_mig.errors import Unavailable
from nova_mig.lab import cache, packages, paths, sandbox

_PACKAGES = ("rabbitmq-server", "qemu-utils")
_GLANCE = ("glance>=28.0.0", "gunicorn", "PyMySQL", "SQLAlchemy<2.1")


def unpacked() -> Path:
    return packages.place(_PACKAGES)


def glance() -> Path:
    """An environment of its own, so that a lab without a cloud installs no faster or slower."""
    return cache.place("glance", _GLANCE, os.path.realpath(paths.SERVICE_PYTHON))


def install() -> None:
    """Called outside the lab, which has no network."""
    if not os.path.exists(paths.SOCKET_PROXY):
        raise Unavailable(f"a cloud needs {paths.SOCKET_PROXY} (Debian package systemd).")
    sandbox.mysql_server()
    cache.fill(unpacked(), _unpack)
    cache.fill(glance(), _install_glance)


def _unpack() -> None:
    packages.unpack(_PACKAGES)
    for script in unpacked().glob("usr/lib/erlang/bin/erl"):
        script.write_text(script.read_text().replace("=/usr/lib/erlang", f"={script.parents[1]}"))


def _install_glance() -> None:
    folder, uv = glance(), (paths.SERVICE_PYTHON, "-m", "uv", "--quiet")
    print(f"nova-mig-lab: installing Glance into {folder}", file=sys.stderr)
    sandbox.call(*uv, "venv", "--allow-existing", "--python", paths.SERVICE_PYTHON, folder)
    sandbox.call(*uv, "pip", "install", "--compile-bytecode", "--python", folder, *_GLANCE)


def put_on_path() -> None:
    os.environ["PATH"] += f":{unpacked()}/usr/bin"
    for libraries in unpacked().glob("usr/lib/*-linux-gnu"):
        os.environ["LD_LIBRARY_PATH"] += f":{libraries}"
