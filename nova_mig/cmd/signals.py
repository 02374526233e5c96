"""Turning signals into a request to stop."""

import signal
import threading

from nova_mig.systems.linux import signals


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    wanted = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    # One that is ignored, as under nohup, stays so.
    caught = [number for number in wanted if signal.getsignal(number) is not signal.SIG_IGN]
    signals.relay(caught, lambda number: stop.set())
    return stop
