"""Calls into NVIDIA's driver, each in a child process and under a deadline."""

import atexit
import collections
import contextlib
import dataclasses
import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence

import msgspec

from nova_mig.errors import Unavailable
from nova_mig.model.gpu import Gpu, NvmlInfo, Vgpu
from nova_mig.model.layout import SlicePosition
from nova_mig.systems.formats import codec
from nova_mig.systems.nvidia import gpu_child
from nova_mig.systems.nvidia.gpu_child import Request

_NVIDIA_FOLDER = "/usr/lib/nvidia"
_EXIT_SECONDS = 0.2  # For forks that have answered.


def read(
    gpus: Sequence[Gpu],
    enabled_types: Iterable[str],
    seconds: float,
    *,
    usage: bool = False,
    earlier: Iterable[NvmlInfo] = (),
) -> list[Gpu]:
    """The cards with their hardware filled in, or else with their fault."""
    kinds, known = tuple(enabled_types), tuple(earlier)
    return _ask(Request(tuple(gpus), seconds, kinds, usage=usage, earlier=known)) if gpus else []


def create(gpu: Gpu, mdev: Vgpu, seconds: float) -> None:
    _change(Request((gpu,), seconds, create=mdev))


def remove(gpu: Gpu, mdev: Vgpu, seconds: float) -> None:
    _change(Request((gpu,), seconds, remove=mdev))


def enable_mig(gpu: Gpu, seconds: float) -> None:
    _change(Request((gpu,), seconds, enable_mig=True))


def find_sriov_manage(name: str) -> str:
    search = os.pathsep.join([*os.get_exec_path(), _NVIDIA_FOLDER])
    if not (program := shutil.which(name, path=search)):
        raise Unavailable(f"{name} is not found. Set sriov_manage")
    return os.path.abspath(program)


def enable_vfs(gpu: Gpu, program: str, seconds: float) -> None:
    _change(Request((gpu,), seconds, sriov_manage=program))


def add_slice(gpu: Gpu, piece: SlicePosition, seconds: float) -> None:
    _change(Request((gpu,), seconds, add_slice=piece))


def remove_slice(gpu: Gpu, piece: SlicePosition, seconds: float) -> None:
    _change(Request((gpu,), seconds, remove_slice=piece))


def _change(request: Request) -> None:
    if fault := _ask(request)[0].fault:
        raise Unavailable(fault)


class _Child:
    """It serves one request after another, since its start takes longer than reading 8 cards."""

    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(_EXIT_SECONDS)
        with theirs:
            # Our streams stay with us: a fork that cannot die would keep a pipeline from ending.
            self.process = subprocess.Popen(
                [sys.executable, "-m", gpu_child.__name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",  # python -m imports from its working directory.
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def send(self, request: Request, pipes: Sequence[int]) -> None:
        with open(os.memfd_create("request"), "w+b") as stream:
            stream.write(codec.encode(request))
            stream.seek(0)
            with contextlib.suppress(ConnectionError):  # It has died, as the pipes will tell.
                socket.send_fds(self._channel, [b"."], [stream.fileno(), *pipes])

    def is_done(self) -> bool:
        try:
            return bool(self._channel.recv(1))
        except OSError:
            return False

    def end(self) -> None:
        self._channel.close()
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()  # Only its forks enter the driver, so this one does die.


_idle: collections.deque[_Child] = collections.deque()  # Threads that ask at once get one each.


@atexit.register
def _end_the_idle() -> None:
    while _idle:
        _idle.pop().end()


def _child() -> _Child:
    with contextlib.suppress(IndexError):
        while (child := _idle.pop()).process.poll() is not None:
            child.end()
        return child
    return _Child()


def _ask(request: Request) -> list[Gpu]:
    child = _child()
    readers, writers = zip(*(os.pipe() for _ in request.gpus), strict=True)
    try:
        try:
            child.send(request, writers)
        finally:
            for writer in writers:
                os.close(writer)
        answers = _collect(readers, request.seconds)
    finally:
        for reader in readers:
            os.close(reader)
        if child.is_done():
            _idle.append(child)
        else:
            child.end()
    return [
        _decode(gpu, answers.get(reader), request.seconds)
        for gpu, reader in zip(request.gpus, readers, strict=True)
    ]


def _collect(readers: Sequence[int], seconds: float) -> dict[int, bytes]:
    deadline = time.monotonic() + seconds
    partial, complete = dict.fromkeys(readers, b""), {}
    with selectors.DefaultSelector() as selector:
        for reader in readers:
            selector.register(reader, selectors.EVENT_READ)
        while partial and (ready := selector.select(deadline - time.monotonic())):
            for key, _ in ready:
                if data := os.read(key.fd, 1 << 16):
                    partial[key.fd] += data
                else:
                    selector.unregister(key.fd)
                    complete[key.fd] = partial.pop(key.fd)
    return complete


def _decode(gpu: Gpu, answer: bytes | None, seconds: float) -> Gpu:
    if answer is None:
        return dataclasses.replace(gpu, fault=f"no answer within {seconds:g} s")
    try:
        return codec.decode(answer, Gpu)
    except msgspec.DecodeError:
        return dataclasses.replace(gpu, fault="the process that asked it died")
