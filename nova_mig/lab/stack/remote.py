"""Runs a command on another host of the cloud, with the caller's streams.

A process cannot enter a PID namespace beside its own, so a server on that host starts it.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from nova_mig.errors import BadInput
from nova_mig.lab import paths

_MOST_BYTES = 1 << 17


def address(host: str) -> Path:
    return paths.COMMON / f"{host}.sock"


def server(host: str) -> tuple[str, ...]:
    return sys.executable, "-m", "nova_mig.lab.stack.remote", host


def run(host: str, command: Sequence[str]) -> int:
    known = sorted(path.stem for path in paths.COMMON.glob("*.sock"))
    if host not in known:
        others = f"It has {', '.join(known)}" if known else "Give one of others gpus, in a cloud"
        raise BadInput(f"the lab has no further compute host {host[:60]}. {others}.")
    request = {"args": ["env", *command], "cwd": os.getcwd(), "env": dict(os.environ)}
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as channel:
        channel.connect(str(address(host)))
        socket.send_fds(channel, [json.dumps(request).encode()], [0, 1, 2])
        return int(channel.recv(_MOST_BYTES) or 1)


def _answer(channel: socket.socket) -> None:
    data, streams, _, _ = socket.recv_fds(channel, _MOST_BYTES, 3)
    child = subprocess.Popen(
        **json.loads(data), stdin=streams[0], stdout=streams[1], stderr=streams[2]
    )
    for stream in streams:
        os.close(stream)

    def follow_the_caller() -> None:
        channel.recv(1)
        child.terminate()

    threading.Thread(target=follow_the_caller).start()
    status = child.wait()
    channel.send(b"%d" % (status if status >= 0 else 128 - status), socket.MSG_NOSIGNAL)


def _serve(host: str) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        draft = address(host).with_suffix(".new")  # Its real name says that it listens.
        listener.bind(str(draft))
        listener.listen()
        draft.rename(address(host))
        while True:
            threading.Thread(target=_answer, args=listener.accept()[:1]).start()


if __name__ == "__main__":
    _serve(sys.argv[1])
