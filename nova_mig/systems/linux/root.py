"""Another process's file system, such as a container's, reached through /proc."""

import contextlib
import errno
import os
from dataclasses import dataclass
from pathlib import PurePosixPath

_HOST = "/proc/1/root"
_MAX_LINKS = 40  # As the kernel.


@dataclass(frozen=True)
class Root:
    prefix: str = ""  # Empty for our own.

    @classmethod
    def of(cls, pid: int) -> "Root":
        prefix = f"/proc/{pid}/root"
        if os.path.samefile(prefix, "/"):
            return cls()
        with contextlib.suppress(OSError):
            if os.path.samefile(prefix, _HOST):  # It is we who are in a container.
                return cls(_HOST)
        return cls(prefix)

    @classmethod
    def of_host(cls) -> "Root":
        """Not our own, if we run in a container that shares the host's processes."""
        with contextlib.suppress(OSError):
            return cls.of(1)
        return cls()

    def path(self, inside: str) -> str:
        """The kernel would follow an absolute link from our root, so links are followed here."""
        if not self.prefix:
            return inside
        done, left = PurePosixPath("/"), list(PurePosixPath(inside).parts)
        for _ in range(_MAX_LINKS):
            while left and not os.path.islink(f"{self.prefix}{done / left[0]}"):
                part = left.pop(0)
                done = done.parent if part == ".." else done / part
            if not left:
                return f"{self.prefix}{done}"
            left[:1] = PurePosixPath(os.readlink(f"{self.prefix}{done / left[0]}")).parts
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), self.prefix + inside)

    def has(self, inside: str) -> bool:
        return os.path.exists(self.path(inside))


OURS = Root()
