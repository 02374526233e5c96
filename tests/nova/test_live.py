"""Runs each case of live/cases.py in a lab of its own, under Nova's Python."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from nova_mig.model.channel import Mark
from tests.support import clouds, depth, pools
from tests.support import scenarios as s
from tests.support.lab import LabTest

PYTHON = os.environ.get("NOVA_MIG_NOVA_PYTHON", sys.executable)
ROOT = Path(__file__).parents[2]
CASES = re.findall(r"def test_(\w+)", (ROOT / "tests/nova/live/cases.py").read_text())


def release():
    script = "from importlib.metadata import version; print(version('nova').split('.')[0])"
    return int(subprocess.check_output([PYTHON, "-I", "-c", script]))


def run_case(lab, name, seconds, **environment):
    environment.update(PYTHONPATH=ROOT, OS_NOVA_DISABLE_EVENTLET_PATCHING=False, OS_LOG_CAPTURE=1)
    settings = [f"{key}={value}" for key, value in environment.items()]
    command = [PYTHON, "-W", "ignore", "-m", "testtools.run", f"tests.nova.live.{name}"]
    return lab.run("env", *settings, *command, timeout=seconds)


def empty_host(**more):
    return s.host("", {}, nova_release=release(), **more)


# A run against another release takes them all.
@depth.one_test_for_each(depth.sample(CASES, 2) if sys.executable == PYTHON else CASES)
class BesideNova(LabTest):
    TIMEOUT = 1600

    def check_that(self, case):
        self.start(empty_host())
        done = run_case(self.lab, f"cases.Live.test_{case}", 1500)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        self.assertIn("Ran 1 test", done.stdout)


class AsTheAdmin(LabTest):
    TIMEOUT = 900

    def test_a_cloud_with_keystone_and_novas_api(self):
        self.start(empty_host(keystone="password"))
        done = run_case(self.lab, "fleet", 800)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        self.assertIn("Ran 1 test", done.stdout)


@depth.slow_only
class LiveMigration(LabTest):
    TIMEOUT = 900

    def test_make_room_moves_a_server_live(self):
        """The other host is Nova's fake one and has no agent, so its report is planted."""
        # Nova and the agent write at once, and SQLite would fail one of them.
        self.start(empty_host(keystone="password", database="mysql"))
        free = pools.at(*(f"1g.5gb@{start}" for start in range(4)))
        told = pools.report(free, pools.at(), frozenset([Mark.MIGRATES_LIVE]), (580, 126, 9))
        provider = pools.card_provider("other.test", "0000:81:00.0", told, heard_at=time.time())
        self.lab.call(clouds.send_card_provider, provider)
        done = run_case(self.lab, "migration", 800)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        self.assertIn("Ran 1 test", done.stdout)
