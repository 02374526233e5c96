"""The real nova-mig-agent in the lab, with a stand-in for systemd's end of the socket."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time

import requests
from prometheus_client.parser import text_string_to_metric_families

from nova_mig.conf import opts
from nova_mig.lab import paths
from tests.support.lab import LabTest

LOG = paths.ROOT / "agent.log"
SHIPPED_WAIT = next(opt.default for opt in opts.OPTIONS if opt.name == "agent_build_wait")
_inside = {}


def start(*command):
    if "heard" not in _inside:
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        listener.bind("\0notify")
        _inside["heard"] = heard = set()
        listen = lambda: [heard.add(m.decode()) for m in iter(lambda: listener.recv(999), b"")]  # noqa: E731
        threading.Thread(target=listen, daemon=True).start()
    with open(LOG, "w") as stream:
        _inside["agent"] = subprocess.Popen(
            command or ["nova-mig-agent"],
            stderr=stream,
            env={**os.environ, "NOTIFY_SOCKET": "@notify", "PYTHONPATH": os.pathsep.join(sys.path)},
        )
    return _inside["agent"].pid


def heard():
    return set(_inside["heard"])


def send(number):
    _inside["agent"].send_signal(number)


def wait():
    return _inside["agent"].wait(60)


def page():
    try:
        return requests.get("http://127.0.0.1:9839/metrics", timeout=10).text
    except requests.ConnectionError:
        return ""


def samples(name, **labels):
    return [
        sample
        for family in text_string_to_metric_families(page())
        for sample in family.samples
        if sample.name == f"nova_mig_{name}" and labels.items() <= sample.labels.items()
    ]


def total(name, labels):
    return sum(sample.value for sample in samples(name, **labels))


class AgentTest(LabTest):
    pid = None

    def start(self, scenario, **options):
        super().start(scenario, **{"interval": 1, "agent_build_wait": 0, **options})

    def start_agent(self, *command):
        self.pid = self.lab.call(start, *command)

    def stop_agent(self):
        self.lab.call(send, signal.SIGTERM)
        self.assertEqual(0, self.lab.call(wait), self.log())
        self.assertNotIn("Traceback", self.log())

    def log(self):
        return self.lab.call(LOG.read_text) if self.pid else "It was never started."

    def metric(self, name, **labels):
        return self.lab.call(total, name, labels)

    def until(self, condition, seconds=90):
        """The limit only ends a test that has failed."""
        give_up = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > give_up:
                self.fail(f"It never came to pass. The agent's log:\n{self.log()}")
            time.sleep(0.25)

    def until_logged(self, words, times=1):
        self.until(lambda: self.log().count(words) >= times)

    def pass_by(self, number=2, **labels):
        goal = self.metric("passes_total", **labels) + number
        self.until(lambda: self.metric("passes_total", **labels) >= goal)


class CloudTest(AgentTest):
    """A real build fails if an mdev changes under it, so here the agent waits as shipped."""

    def start(self, scenario, **options):
        super().start(scenario, agent_build_wait=SHIPPED_WAIT, **options)
