"""A tree of sysfs-like attributes and links, served over FUSE."""

import errno
import posixpath
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Attribute:
    show: Callable[[], bytes] | None = None
    store: Callable[[str], None] | None = None


@dataclass(frozen=True)
class Symlink:
    target: str


Entry = tuple[str, Attribute | Symlink | None]  # None is a directory.


class Tree:
    """Nodes by canonical path. A directory is the set of its children's names."""

    use_ns = True

    def __init__(self, directories: Iterable[str]) -> None:
        self._nodes: dict[str, Attribute | Symlink | set[str]] = {"/": set()}
        self.add((path, None) for path in directories)

    def add(self, entries: Iterable[Entry]) -> None:
        for path, node in entries:
            parent, name = posixpath.split(path)
            if parent not in self._nodes:
                self.add([(parent, None)])
            self._nodes[path] = node or set()
            self._children(parent).add(name)

    def remove(self, paths: Iterable[str]) -> None:
        """A directory goes with all that is in it."""
        for path in paths:
            parent, name = posixpath.split(path)
            if isinstance(node := self._nodes.get(path), set):
                self.remove([f"{path}/{child}" for child in node])
            if self._nodes.pop(path, None) is not None:
                self._children(parent).discard(name)

    def _node(self, path: str) -> Attribute | Symlink | set[str]:
        try:
            return self._nodes[path]
        except KeyError:
            raise OSError(errno.ENOENT, path) from None

    def _children(self, path: str) -> set[str]:
        node = self._node(path)
        if not isinstance(node, set):
            raise OSError(errno.ENOTDIR, path)
        return node

    def serve(self, mountpoint: str) -> None:
        import mfusepy

        # Only names are cached, which saves a round trip for each part of each path. Every
        # operation below still looks its node up, so a removed one is gone at once.
        caching = {"entry_timeout": 3600, "attr_timeout": 0, "direct_io": True}
        mfusepy.FUSE(self, mountpoint, foreground=True, allow_other=True, **caching)

    def getattr(self, path: str, fh: int | None = None) -> dict[str, Any]:
        node = self._node(path)
        if isinstance(node, Attribute):
            mode = stat.S_IFREG | (0o444 if node.show else 0) | (0o200 if node.store else 0)
        else:
            mode = stat.S_IFDIR | 0o755 if isinstance(node, set) else stat.S_IFLNK | 0o777
        return {"st_mode": mode, "st_nlink": 1, "st_size": 4096}

    def access(self, path: str, amode: int) -> int:
        self._node(path)
        return 0

    def open(self, path: str, flags: int) -> int:
        return self.access(path, 0)

    def truncate(self, path: str, length: int, fh: int | None = None) -> int:
        return self.access(path, 0)

    def readdir(self, path: str, fh: int) -> list[str]:
        return [".", "..", *sorted(self._children(path))]

    def readlink(self, path: str) -> str:
        node = self._node(path)
        if not isinstance(node, Symlink):
            raise OSError(errno.EINVAL, path)
        return posixpath.relpath(node.target, posixpath.dirname(path))

    def read(self, path: str, size: int, offset: int, fh: int) -> bytes:
        node = self._node(path)
        if not isinstance(node, Attribute) or not node.show:
            raise OSError(errno.EACCES, path)
        return node.show()[offset:][:size]

    def write(self, path: str, data: bytes, offset: int, fh: int) -> int:
        node = self._node(path)
        if not isinstance(node, Attribute) or not node.store:
            raise OSError(errno.EACCES, path)
        node.store(data.decode(errors="replace").strip())
        return len(data)
