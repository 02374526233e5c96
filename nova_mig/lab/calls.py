"""The end of the fixture that is inside the lab: it calls the functions that it is sent."""

import contextlib
import ctypes
import os
import pickle
import sys
import traceback

from nova_mig.lab import paths

COMMAND = (sys.executable, "-m", "nova_mig.lab.calls")


def _serve() -> None:
    # The loader of a warm interpreter does not know the lab's path, but finds what it has loaded.
    with contextlib.suppress(OSError):
        ctypes.CDLL(str(paths.LIBRARIES / "libnvidia-ml.so.1"))
    # The pipes move aside, so that nothing that a function prints or reads can disturb them.
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as replies:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        while requests.peek(1):
            sys.path[:] = pickle.load(requests)
            function, args = pickle.load(requests)
            try:
                reply = pickle.dumps((None, function(*args)))
            except Exception:
                reply = pickle.dumps((traceback.format_exc(), None))
            replies.write(reply)
            replies.flush()


if __name__ == "__main__":
    _serve()
