"""Telling systemd how we are, and asking which units are enabled."""

import contextlib
import glob
import os
import socket

from nova_mig.systems.linux.root import Root

BOOT_UNIT = "nova-mig-boot.service"


def notify(message: str) -> None:
    """sd_notify(3). oslo.service has only READY, and would bring its own main loop."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with (
            contextlib.suppress(OSError),
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as channel,
        ):
            channel.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


def feed_watchdog() -> None:
    notify("WATCHDOG=1")


def enabled(*patterns: str) -> tuple[str, ...]:
    """The host's units of these names that another wants or requires."""
    host, folder = Root.of_host(), "/etc/systemd/system"
    links = (
        link
        for kind in ("wants", "requires")
        for pattern in patterns
        for link in glob.glob(f"*.{kind}/{pattern}", root_dir=host.path(folder))
    )
    return tuple(sorted({os.path.basename(link) for link in links if host.has(f"{folder}/{link}")}))


def boot_unit_enabled() -> bool:
    return bool(enabled(BOOT_UNIT))
