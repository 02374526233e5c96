"""Imports slow modules once, and then runs each program that a lab asks for in a fork of itself.

A script that imports nothing of ours, so that the interpreter of the services can run it.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import traceback
import warnings
from typing import Any

MOST_BYTES = 1 << 17
# The user namespace comes first, since it gives the right to enter the others.
NAMESPACES = ("user", "mnt", "net", "uts", "ipc", "pid")
_STREAMS = 3


def _load(statements: str) -> None:
    """Collections only cost time here, and in a fork they would copy every page."""
    gc.disable()
    with warnings.catch_warnings(), contextlib.suppress(Exception):  # The program will say it.
        warnings.simplefilter("ignore")
        exec(statements, {})
    gc.freeze()
    gc.enable()


def _enter(root: int, *spaces: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    foreign = [
        space
        for name, space in zip(NAMESPACES, spaces, strict=True)
        if not os.path.samestat(os.stat(f"/proc/self/ns/{name}"), os.fstat(space))
    ]
    for space in foreign:
        if libc.setns(space, 0):
            raise OSError(ctypes.get_errno(), "cannot enter the lab")
    os.fchdir(root)  # In a chroot, that is not the namespace's own.
    os.chroot(".")


def _run(request: dict[str, Any]) -> int:
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    as_module = request["words"][0] == "-m"
    sys.argv = request["words"][as_module:]
    try:
        if as_module:
            sys.modules.pop(sys.argv[0], None)  # Or runpy warns.
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        if isinstance(end.code, str):
            print(end.code, file=sys.stderr)
        return end.code if isinstance(end.code, int) else int(end.code is not None)
    return 0


def _answer(channel: socket.socket) -> int:
    """Replies with the program's process ID in the lab, and then with its exit status."""
    data, descriptors, _, _ = socket.recv_fds(channel, MOST_BYTES, _STREAMS + 1 + len(NAMESPACES))
    if not data:
        return 0
    for number, stream in enumerate(descriptors[:_STREAMS]):
        os.dup2(stream, number)
    _enter(*descriptors[_STREAMS:])
    for descriptor in descriptors:
        os.close(descriptor)
    # Only a child is in the lab's PID namespace, and only its orphan goes to the lab's init.
    if child := os.fork():
        os.waitpid(child, 0)
        return 0
    if os.fork():
        return 0
    os.setsid()
    channel.send(b"%d" % os.getpid())
    status = _run(json.loads(data))
    sys.stdout.flush()
    with contextlib.suppress(ConnectionError):  # Nobody waits for a service.
        channel.send(b"%d" % status)
    return status


def serve(listener: socket.socket, statements: str) -> None:
    """Until standard input ends. Nothing is imported before the first call."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while 0 not in select.select([0, listener.fileno()], [], [])[0]:
        if statements:
            _load(statements)
            statements = ""
        with listener.accept()[0] as channel:
            if os.fork():
                continue
            status = 1
            try:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                status = _answer(channel)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2])
