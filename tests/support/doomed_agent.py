"""nova-mig-agent, which is killed a given time into a given step."""

import itertools
import os
import signal
import sys
import threading

from nova_mig.cmd import agent
from tests.support import meddle

if __name__ == "__main__":
    number, seconds, numbers = int(sys.argv[1]), float(sys.argv[2]), itertools.count(1)

    def doom():
        if not seconds:
            os.kill(os.getpid(), signal.SIGKILL)
        threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL)).start()

    with meddle.before_step(lambda step: next(numbers) == number, doom):
        agent.main([])
