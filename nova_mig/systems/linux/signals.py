"""Signals, handed to a thread. A handler that sets an Event can deadlock the wait it interrupts."""

import os
import signal
import threading
from collections.abc import Callable, Collection


def relay(numbers: Collection[int], call: Callable[[int], object]) -> None:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in numbers:
        signal.signal(number, lambda number, frame: None)

    def run() -> None:
        while True:
            if (number := os.read(reader, 1)[0]) in numbers:
                call(number)

    threading.Thread(target=run, name="signals", daemon=True).start()
