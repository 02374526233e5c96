"""Signals, handed to a thread. A handler that sets an Event can deadlock the wait it interrupts."""

import functools
import os
import signal
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass


@dataclass
class _Listener:
    numbers: Collection[int] = ()
    call: Callable[[int], object] = lambda number: None


@functools.cache
def _listener() -> _Listener:
    """A process has one wakeup descriptor, and so one thread that reads it."""
    listener, (reader, writer) = _Listener(), os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)

    def run() -> None:
        while True:
            if (number := os.read(reader, 1)[0]) in listener.numbers:
                listener.call(number)

    threading.Thread(target=run, name="signals", daemon=True).start()
    return listener


def relay(numbers: Collection[int], call: Callable[[int], object]) -> None:
    listener = _listener()
    listener.call, listener.numbers = call, numbers
    for number in numbers:
        signal.signal(number, lambda number, frame: None)


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    wanted = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    # One that is ignored, as under nohup, stays so.
    caught = [number for number in wanted if signal.getsignal(number) is not signal.SIG_IGN]
    relay(caught, lambda number: stop.set())
    return stop
