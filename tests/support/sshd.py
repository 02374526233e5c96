"""A real sshd on the lab's own loopback, with keys that are made for it."""

import os
import subprocess
from pathlib import Path

from nova_mig.lab import cache, packages, paths, services

_FOLDER, _PORT = paths.ROOT / "ssh", 2222
LOG = paths.ROOT / "sshd.log"
_PACKAGES = ("openssh-server", "openssh-sftp-server")


def unpack():
    """Called outside the lab."""
    cache.fill(packages.place(_PACKAGES), lambda: packages.unpack(_PACKAGES))
    return packages.place(_PACKAGES)


def _accounts():
    """The machine's root may be locked, and its shell may read the machine's files."""
    accounts = f"root:x:0:0::{_FOLDER}:/bin/sh\nsshd:*:65534:65534::/run/sshd:/bin/false\n"
    for name in ("passwd", "shadow"):
        Path("/etc", name).unlink()
    Path("/etc/passwd").write_text(accounts)
    Path("/etc/shadow").write_text("root:*:::::::\n")  # Or systemd makes up a locked entry.
    Path("/run/sshd").mkdir()


def start(unpacked):
    """Returns the variables with which Ansible reaches it."""
    paths.require_lab()
    _FOLDER.mkdir()
    _accounts()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qted25519", "-N", "", "-f", _FOLDER / name], check=True)
    (_FOLDER / "known").write_text(f"* {(_FOLDER / 'host.pub').read_text()}")
    helpers = unpacked / "usr/lib/openssh"
    settings = {
        "ListenAddress": f"127.0.0.1:{_PORT}",
        "HostKey": _FOLDER / "host",
        "AuthorizedKeysFile": _FOLDER / "user.pub",
        "PidFile": "none",
        "SetEnv": " ".join(f"{name}={os.environ[name]}" for name in ("PATH", "LD_LIBRARY_PATH")),
        "Subsystem": f"sftp {helpers}/sftp-server",
        # OpenSSH 9.8 and 10.0 have split these off.
        **{f"Sshd{path.name[5:]}Path": path for path in helpers.glob("sshd-*")},
    }
    (_FOLDER / "config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    libraries = ":".join(map(str, unpacked.glob("**/*-linux-gnu")))
    command = (f"{unpacked}/usr/sbin/sshd", "-De", f"-f{_FOLDER}/config")
    server = services.Service(
        "sshd", ("env", f"LD_LIBRARY_PATH={libraries}", *command), lambda: services.listens(_PORT)
    )
    server.start()
    server.wait()
    return {
        "ansible_connection": "ssh",
        "ansible_host": "127.0.0.1",
        "ansible_port": _PORT,
        "ansible_user": "root",
        "ansible_ssh_private_key_file": str(_FOLDER / "user"),
        "ansible_ssh_common_args": f"-F/dev/null -oUserKnownHostsFile={_FOLDER}/known",
    }
