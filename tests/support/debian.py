"""A root of Debian 13, made by debootstrap. It reaches packages as this machine does."""

import os
import shutil
import ssl
import subprocess

from nova_mig.lab import cache, sandbox

SUITE = "trixie"
_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"


def root():
    """Only to be copied."""
    folder = cache.place("debian", SUITE)
    cache.fill(folder, lambda: _make(folder / "root"))
    return folder / "root"


def _make(folder):
    wanted = ("--variant=minbase", "--include=ca-certificates")
    sandbox.call("unshare", "--mount", "debootstrap", *wanted, SUITE, folder)
    own = folder / "usr/local/share/ca-certificates/machine.crt"
    shutil.copy(ssl.get_default_verify_paths().cafile or _AUTHORITIES, own)
    sandbox.call("chroot", folder, "update-ca-certificates")
    (folder / "etc/pip.conf").write_text(f"[global]\ncert = {_AUTHORITIES}\n")
    (folder / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")  # It starts no daemon.
    (folder / "usr/sbin/policy-rc.d").chmod(0o755)


def run(folder, script):
    """In a copy of the root, with namespaces that end with the script."""
    enter = """
        mount --bind "$0" "$0"; mount -t proc proc "$0/proc"
        for place in dev sys; do mount --rbind /$place "$0/$place"; done
        exec chroot "$0" bash -ec "$1"
    """
    kept = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    environment = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root", "SSL_CERT_FILE": _AUTHORITIES}
    return subprocess.run(
        ["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", enter, folder, script],
        env={**kept, **environment},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
