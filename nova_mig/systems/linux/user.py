"""Who runs this."""

import contextlib
import getpass
import os


def login() -> str:
    """The one who ran sudo, rather than root."""
    with contextlib.suppress(KeyError, OSError):
        return os.environ.get("SUDO_USER") or getpass.getuser()
    return str(os.getuid())
