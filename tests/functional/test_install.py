"""The distribution works away from this checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import fixtures

from tests.support import checkout, depth
from tests.support.lab import LabTest

ROOT = Path(__file__).parents[2]


class Install(LabTest):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)

    def call(self, *command, status=0, **environment):
        environment = {**os.environ, **environment}
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True
        )
        self.assertEqual(status, done.returncode, done.stdout + done.stderr)
        return done.stdout

    def archive(self):
        checkout.repository_in(self.folder / "repository")
        return checkout.archive_of(self.folder / "repository", "HEAD", self.folder / "archive")

    def wheel(self):
        self.call(sys.executable, "-m", "build", "--wheel", "--outdir", ".", self.archive())
        return next(self.folder.glob("*.whl"))

    def install(self, requirement, **environment):
        self.call(sys.executable, "-m", "venv", "venv")
        self.call("venv/bin/pip", "install", requirement, **environment)
        return str(self.folder / "venv/bin/nova-mig")


class Bare(Install):
    @depth.slow_test
    def test_it_audits_the_example_with_no_extra_and_no_compiler(self):
        wheel = self.wheel()
        sources = {p for p in ROOT.glob("nova_mig/**/*") if p.is_file() and p.suffix != ".pyc"}
        packed = {ROOT / name for name in zipfile.ZipFile(wheel).namelist()}
        self.assertEqual(set(), sources - packed)
        command = self.install(wheel, CC="false")
        self.call("venv/bin/python", "-c", "import libvirt", status=1)
        example = ROOT / "examples/bug-2008883.snapshot.json"
        self.assertIn("mdev-stale", self.call(command, "audit", "--snapshot", example, status=3))


@depth.one_test_for_each(depth.sample(["wheel", "git", "archive"], 1))
class OnAHost(Install):
    def check_it_repairs_the_lab_from(self, source):
        if source == "git":
            url = checkout.repository_in(self.folder / "repository")
        else:
            url = (self.wheel() if source == "wheel" else self.archive()).as_uri()
        command = self.install(f"nova-mig[host] @ {url}")
        self.start(ROOT / "examples/bug-2008883.yaml")
        self.assertEqual(0, self.lab.run(command, "install").returncode)
        command = "/usr/local/sbin/nova-mig"
        self.assertEqual(3, self.lab.run(command, "audit").returncode)
        self.assertEqual(0, self.lab.run(command, "apply").returncode)
        self.control("nova-update")
        self.assertIn("gpu1.example: clean", self.lab.run(command, "audit").stdout)
