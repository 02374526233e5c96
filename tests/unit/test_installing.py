"""nova-mig install, completion and --debug."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools

from nova_mig.cmd.main import make_parser
from tests.support import cli

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/bug-2008883.snapshot.json"


class Install(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.root = Path(self.useFixture(fixtures.TempDir()).path)
        self.unit = self.root / "etc/systemd/system/nova-mig-agent.service"

    def install(self, *flags, status=0):
        done = cli.nova_mig("install", f"--root={self.root}", "--format=json", *flags)
        self.assertEqual(status, done.status, done)
        return done.err if status else done.json["steps"]

    def files(self):
        return sorted(p for p in self.root.rglob("*") if p.is_symlink() or p.is_file())

    def test_it_writes_once_enables_nothing_and_takes_all_away(self):
        due = self.install("--dry-run")
        self.assertEqual([], self.files())
        self.assertEqual((due, []), (self.install(), self.install()))
        self.assertIn(f"ExecStart={sys.prefix}/bin/nova-mig-agent\n", self.unit.read_text())
        names = {path.name for path in self.files()}
        self.assertLessEqual({"nova-mig.rules.yml", "nova-mig.json", "nova-mig.conf.sample"}, names)
        self.assertNotIn("nova-mig.conf", names)
        link = self.unit.parent / "multi-user.target.wants" / self.unit.name
        link.parent.mkdir()
        link.symlink_to(self.unit)
        self.assertIn("systemctl disable", self.install("--remove", status=3))
        link.unlink()
        self.install("--remove")
        self.assertEqual([], self.files())

    def test_an_edited_or_masked_unit_is_not_lost(self):
        self.install("--container=registry.example/nova-mig:2")
        self.assertIn("example/nova-mig:2}", (self.root / "usr/local/sbin/nova-mig").read_text())
        edited = self.unit.read_text().replace("RestartSec=5", "RestartSec=9")
        self.unit.write_text(edited)
        before = self.files()
        for flags in ([], ["--remove"]):
            self.assertIn(str(self.unit), self.install(*flags, status=3))
            self.assertEqual((before, edited), (self.files(), self.unit.read_text()))
        self.install("--force")
        self.assertEqual(edited, Path(f"{self.unit}.saved").read_text())
        self.unit.unlink()
        self.unit.symlink_to("/dev/null")
        self.install(status=3)

    def test_a_copy_from_a_clone_is_replaced(self):
        self.unit.parent.mkdir(parents=True)
        shutil.copy(ROOT / "etc/systemd" / self.unit.name, self.unit)
        self.assertIn({"action": "write", "subject": str(self.unit)}, self.install())

    def test_so_is_one_from_a_release_unless_it_is_edited(self):
        for kind, flags in (("systemd", ()), ("container", ("--container=nova-mig:2",))):
            for old in sorted((ROOT / "tests/data/released-units" / kind).iterdir()):
                folder = self.unit.parent if old.suffix else self.root / "usr/local/sbin"
                folder.mkdir(parents=True, exist_ok=True)
                (folder / old.name).write_text(f"{old.read_text()}# Mine\n")
                self.assertIn(old.name, self.install(*flags, status=3))
                shutil.copy(old, folder)
            self.install(*flags)
            self.assertIn("From nova-mig install", self.unit.read_text())
            self.install("--remove")

    def test_the_wrapper_keeps_the_engine_that_has_the_image(self):
        for engine in ("docker", "podman"):
            self.useFixture(fixtures.EnvironmentVariable("NOVA_MIG_ENGINE", engine))
            self.install("--container=nova-mig:2")
            wrapper = (self.root / "usr/local/sbin/nova-mig").read_text()
            self.assertIn(f"engine=${{NOVA_MIG_ENGINE:-{engine}}}", wrapper)
        self.useFixture(fixtures.EnvironmentVariable("NOVA_MIG_ENGINE", "a;b"))
        self.install("--container=nova-mig:2", status=2)

    def test_a_libvirt_python_that_does_not_load_is_not_called_missing(self):
        (self.root / "libvirt.py").write_text("raise ImportError('LIBVIRT_11.2.0 not found')")
        script = "from nova_mig.systems.libvirt import libvirt_link; libvirt_link.module()"
        done = subprocess.run([sys.executable, "-c", script], cwd=self.root, capture_output=True)
        self.assertRegex(done.stderr, b"does not load: LIBVIRT_11.2.0 not found.*build the wheels")

    def test_bad_input_changes_nothing(self):
        for flags in (["--container=a;b"], ["--container="], ["--root=/no/such"]):
            self.install(*flags, status=2)
        self.assertEqual([], self.files())


def commands(parser):
    groups = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    yield parser
    for group in groups:
        for child in group.choices.values():
            yield from commands(child)


class Flags(testtools.TestCase):
    def test_every_command_takes_debug_on_either_side(self):
        lacking = [c.prog for c in commands(make_parser()) if "--debug" not in c.format_usage()]
        self.assertEqual([], lacking)
        plain = cli.nova_mig("audit", "--snapshot", EXAMPLE)
        for words in (["--debug", "audit"], ["audit", "--debug"]):
            done = cli.nova_mig(*words, "--snapshot", EXAMPLE)
            self.assertEqual((plain.out, True), (done.out, str(EXAMPLE) in done.err))
        self.assertEqual("", cli.nova_mig("audit", "--snapshot", EXAMPLE).err)

    def test_bash_completes_commands_and_flags(self):
        script = cli.nova_mig("completion", "bash").out
        for line, expected in (("make-r", "make-room"), ("layout set --dry", "--dry-run")):
            asking = (
                f"COMP_WORDS=(nova-mig {line}) COMP_CWORD={len(line.split())}\n"
                '$(complete -p nova-mig | grep -o "_shtab\\w*"); echo "${COMPREPLY[@]}"'
            )
            said = subprocess.check_output(["bash", "-c", script + asking], text=True)
            self.assertEqual(expected, said.strip())
