"""The agent, which on SIGUSR2 writes down how many bytes its live objects take."""

import gc
import signal
import sys
import tracemalloc

from nova_mig.lab import paths

ANSWER = paths.ROOT / "heap"


def answer(number, frame):
    gc.collect()
    ANSWER.with_suffix(".new").write_text(str(tracemalloc.get_traced_memory()[0]))
    ANSWER.with_suffix(".new").rename(ANSWER)


if __name__ == "__main__":
    tracemalloc.start()
    signal.signal(signal.SIGUSR2, answer)
    from nova_mig.cmd.agent import main

    sys.exit(main())
