"""Every phase of the devstack plugin, run in the lab."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import fixtures

from tests.support import scenarios as s
from tests.support.agent import AgentTest

STACK = Path(__file__).with_name("stack.sh")


class Plugin(AgentTest):
    def setUp(self):
        super().setUp()
        self.scratch = Path(self.useFixture(fixtures.TempDir()).path)
        self.start(s.host("", {}))

    def phase(self, *words, status=0, **variables):
        settings = [f"{key}={value}" for key, value in variables.items()]
        done = self.lab.run("env", *settings, "bash", STACK, self.scratch, *words)
        self.assertEqual(status, done.returncode, done.stderr)
        return done.stderr

    def install(self):
        """Outside the lab, which has no network. This phase writes only to the scratch folder."""
        environment = {**os.environ, "PYTHON": sys.executable}
        command = ["bash", STACK, self.scratch, "stack", "install"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        self.assertEqual(0, done.returncode, done.stderr)

    def log(self):
        return (self.scratch / "agent.log").read_text()

    def calls(self, word):
        return [line for line in (self.scratch / "calls").read_text().splitlines() if word in line]

    def test_stack_unstack_and_clean(self):
        self.phase("stack", "pre-install")
        self.assertIn("libvirt-dev", self.calls("install_package")[0])
        self.install()
        self.phase("stack", "post-config")
        # What devstack does between these two phases.
        self.lab.call(shutil.copy, "/etc/nova/nova.conf", "/etc/nova/nova-cpu.conf")
        self.phase("stack", "extra")
        self.phase("stack", "test-config")
        self.until(lambda: self.metric("steps_total", action="pin") == 4)
        self.control("nova-update")
        self.assertEqual({s.CLASS_1G: 2, s.CLASS_2G: 1, s.CLASS_3G: 1}, self.state().free)
        self.assertEqual(["started as root"], self.calls("started"))
        self.assertEqual(0, self.lab.run(self.scratch / "nova-mig", "audit").returncode)

        self.phase("unstack")
        self.until_logged("Stopped.")
        self.phase("stack", "extra", SERVICES="n-api")  # A controller, and a second time.
        self.assertEqual((1, 3), (len(self.calls("started")), len(self.calls("flavor create"))))
        self.assertIn(
            f"mig-1g-5gb --property resources:{s.CLASS_1G}=1", self.calls("flavor create")[0]
        )
        self.phase("clean")
        self.assertEqual([], os.listdir(self.scratch / "data"))
        self.assertFalse(os.path.lexists(self.scratch / "nova-mig"))
        self.assertFalse(self.lab.call(os.path.exists, "/etc/nova-mig"))

    def test_a_mistake_stops_it_before_anything_is_installed(self):
        said = self.phase("stack", "pre-install", status=1, TYPES="nvidia-474=VGPU=0000:4A:00.4")
        self.assertIn("Correct local.conf", said)
        twice = f"{s.TYPE_1G}=VGPU={s.VF0} {s.TYPE_1G}=VGPU={s.VF1}"
        self.assertIn("twice", self.phase("stack", "pre-install", status=1, TYPES=twice))
        self.assertFalse((self.scratch / "calls").exists())
