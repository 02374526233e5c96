"""The lab itself: the tests lean on it being as strict as a real host."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools
import yaml

from tests.support import inside
from tests.support import scenarios as s
from tests.support.lab import LabTest

LAB = (sys.executable, "-m", "nova_mig.lab.main")


def types(vf):
    return Path("/sys/class/mdev_bus", vf, "mdev_supported_types", s.TYPE_1G)


def available():
    return sum(int((types(vf) / "available_instances").read_text()) for vf in s.ALL)


def create(vf, number):
    try:
        with open(types(vf) / "create", "wb", buffering=0) as stream:
            stream.write(s.mdev_id(number).encode())
    except OSError as error:
        return error.errno
    return 0


class Driver(LabTest):
    def test_two_slices_behave_as_reported_from_hardware(self):
        self.start(s.host())
        call = self.lab.call
        self.assertEqual((16, 0, 15), (call(available), call(create, s.VF0, 1), call(available)))
        self.assertEqual(
            (errno.EIO, errno.EEXIST), (call(create, s.VF0, 2), call(create, s.VF1, 1))
        )
        self.assertEqual(
            (0, 0, errno.EIO), (call(create, s.VF1, 2), call(available), call(create, s.VF2, 3))
        )

    def test_a_running_servers_mdev_is_busy_until_it_stops(self):
        self.start(s.pinned(servers=[s.server(1, "running", [s.VF0], [1])]))
        for expected in ({None, s.mdev_id(1)}, {None}):
            slices = self.report("status").json["gpus"][0]["slices"]
            self.assertEqual(expected, {piece["mdev"] for piece in slices})
            if len(expected) > 1:
                self.lab.call(inside.domain, 1, "destroy")


class Command(testtools.TestCase):
    def run_lab(self, document, *command, prefix=(), **more):
        path = Path(self.useFixture(fixtures.TempDir()).path, "host.yaml")
        path.write_text(yaml.safe_dump(document))
        return subprocess.run(
            [*prefix, *LAB, "run", path, "--", *command], capture_output=True, text=True, **more
        )

    def test_it_exits_with_the_commands_status_and_leaves_no_trace(self):
        done = self.run_lab(s.host(), "sh", "-c", "uname -n; touch /etc/nova/trace; exit 7")
        self.assertEqual((7, f"{s.HOST}\n"), (done.returncode, done.stdout), done.stderr)
        self.assertFalse(os.path.exists("/etc/nova/trace"))

    def test_it_works_without_root(self):
        nobody = ("unshare", "--map-user=65534", "--map-group=65534")
        done = self.run_lab(s.broken(), "nova-mig", "audit", prefix=nobody)
        self.assertEqual(3, done.returncode, done.stderr)

    def test_it_names_what_is_missing(self):
        done = self.run_lab(s.host(), "true", env={"PATH": "/nowhere"})
        self.assertEqual(1, done.returncode)
        self.assertIn("cc (Debian package gcc)", done.stderr)

    def test_a_scenario_that_cannot_be(self):
        for document, words in (
            (s.host(gpus=[s.gpu(["4g.20gb@0", "2g.10gb@2"])]), "does not fit"),
            (s.host(gpus=[s.gpu(card="a1000")]), "a100-pcie-40gb"),
            (s.host(servers=[s.server(1, "running", [s.VF0], [1])]), "cannot run"),
            (s.host(mdev=[]), "unknown field"),
        ):
            done = self.run_lab(document, "true")
            self.assertEqual((2, 1), (done.returncode, done.stderr.count("\n")), done.stderr)
            self.assertIn(words, done.stderr)

    def test_its_tools_refuse_to_run_outside(self):
        done = subprocess.run([*LAB, "nova-update"], capture_output=True, text=True)
        self.assertEqual(2, done.returncode)
