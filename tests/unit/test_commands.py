"""The command line and its reports, on snapshots."""

import json
import os
import pty
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import fixtures
import testtools

from nova_mig import errors
from nova_mig.host import snapshot
from nova_mig.model.host import Unchecked
from nova_mig.model.intents import Drain, Intents
from nova_mig.systems.storage import stored
from tests.support import scenarios as s
from tests.support.cli import nova_mig
from tests.support.world import World

DATA = Path(__file__).parents[1] / "data"


class SnapshotTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.path = Path(self.useFixture(fixtures.TempDir()).path, "host.json")
        self.world = World(s.broken())
        self.save(self.world.observe())

    def save(self, host):
        self.path.write_text(snapshot.dump(host))

    def run_on(self, *arguments):
        return nova_mig(*arguments, "--snapshot", self.path)


class Reports(SnapshotTest):
    def test_only_audit_exits_3(self):
        self.assertEqual([3, 0, 0], [self.run_on(c).status for c in ("audit", "plan", "status")])

    def test_a_partial_view_exits_1_and_is_never_clean(self):
        self.save(
            replace(
                World(s.pinned()).observe(), tree=None, unchecked=(Unchecked("Placement", "down"),)
            )
        )
        for command in ("audit", "plan", "status"):
            result = self.run_on(command)
            self.assertEqual(
                (1, "nova-mig: could not check Placement: down\n"), (result.status, result.err)
            )
            self.assertNotIn("clean", result.out)

    def test_the_json_keys(self):
        report = self.run_on("plan", "--format", "json").json
        self.assertLessEqual({"version", "findings", "capacity", "unchecked", "steps"}, set(report))
        keys = {"code", "severity", "host", "subject", "message", "fix", "automatic"}
        self.assertLessEqual(keys, set(report["findings"][0]))
        self.assertEqual(
            {"class": s.CLASS_1G, "advertised": 3, "real": 2, "used": 1}, report["capacity"][0]
        )
        self.assertNotIn("steps", self.run_on("audit", "--format", "json").json)

    def test_status_has_whole_uuids_in_json(self):
        card, model = (
            self.run_on("status", "--format", "json").json["gpus"][0],
            self.world.machine.cards[0],
        )
        self.assertEqual(model.uuid, card["uuid"])
        self.assertEqual(
            {i.uuid for i in model.instances}, {piece["uuid"] for piece in card["slices"]}
        )

    def test_status_marks_the_first_mismatch_of_a_row(self):
        rows = {line[:12]: line.split() for line in self.run_on("status").out.splitlines()}
        self.assertEqual([s.VF3, s.TYPE_3G, s.CLASS_3G, f"!{s.TYPE_2G}", "-", "free"], rows[s.VF3])
        self.assertEqual("!orphan", rows[s.VF4][-1])
        self.assertNotIn("!", "".join(rows[s.VF0]))
        self.assertNotIn(s.ALL[-1], rows)

    def test_every_page_fits_80_columns_without_colour(self):
        for command in ("audit", "plan", "status"):
            out = self.run_on(command).out
            self.assertLessEqual(max(map(len, out.splitlines())), 80)
            self.assertNotIn("\x1b", out)

    def on_a_terminal(self, **environment):
        master, slave = pty.openpty()
        self.addCleanup(os.close, master)
        command = [sys.executable, "-m", "nova_mig.cmd.main", "status", "--snapshot", self.path]
        subprocess.run(command, stdout=slave, env={"TERM": "xterm", **environment}, check=True)
        os.close(slave)
        return os.read(master, 1 << 16).decode()

    def test_a_terminal_gets_colour_unless_it_says_no(self):
        self.assertRegex(self.on_a_terminal(), r"\x1b\[(1;)?3\dm")
        self.assertNotRegex(self.on_a_terminal(NO_COLOR="1"), r"\x1b\[(1;)?3\dm")

    def test_names_stay_text(self):
        self.save(replace(self.world.observe(), name="[bold]\x1b[2J\u202ex"))
        for command in ("audit", "plan", "status"):
            self.assertIn(r"[bold]\x1b[2J\u202ex", self.run_on(command).out)

    def test_a_closed_pipe_gives_no_traceback(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        command = [sys.executable, "-m", "nova_mig.cmd.main", "audit", "--snapshot", self.path]
        done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
        self.assertEqual((1, b""), (done.returncode, done.stderr))

    def test_nor_does_a_closed_stdout(self):
        command = [sys.executable, "-m", "nova_mig.cmd.main", "audit", "--snapshot", self.path]
        done = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *command], stderr=subprocess.PIPE)
        self.assertEqual((3, b""), (done.returncode, done.stderr))

    def test_a_drained_card_with_slices_and_mig_off(self):
        self.world.intents = Intents(drains=(Drain(s.GPU, ()),))
        self.save(self.world.observe())
        self.path.write_text(self.path.read_text().replace('"mig": true', '"mig": false'))
        for command in (["audit"], ["plan"], ["status"], ["layout", "show"]):
            result = self.run_on(*command)
            self.assertEqual((2, 1), (result.status, result.err.count("\n")), result)

    def test_a_release_can_be_named_for_a_snapshot(self):
        self.save(World(s.host({s.TYPE_1G: [s.VF0]}, nova_release=None)).observe())
        self.assertIn("release-unknown", self.run_on("audit").out)
        self.assertIn("provider-orphan", self.run_on("audit", "--nova-release", "29.1.0").out)


class BadInput(SnapshotTest):
    def assert_refused(self, result, *words):
        self.assertEqual((2, "", 1), (result.status, result.out, result.err.count("\n")), result)
        for word in words:
            self.assertIn(word, result.err)

    def test_usage(self):
        self.assert_refused(nova_mig(), "--help")
        self.assert_refused(nova_mig("apply", "--snapshot", self.path), "--snapshot")
        self.assert_refused(self.run_on("audit", "--nova-release", "2024.1"), "major version")
        self.assert_refused(
            self.run_on("audit", "--nova-config-file", "x"), "its own configuration"
        )

    def test_a_flag_of_the_fleet_is_not_ignored(self):
        for flag in (["--by", "host"], ["--placement-only"], ["--host", "a"], ["--max-age", 1]):
            self.assert_refused(self.run_on("audit", *flag), "--fleet")

    def test_damaged_snapshots(self):
        good = self.path.read_text()
        doubled = json.loads(good)
        doubled["host"]["gpus"] *= 2
        for text, words in (
            ("", "damaged"),
            (good[:900], "damaged"),
            ("[" * 100_000, "damaged"),
            ('{"version": 1, "findings": []}', "not a snapshot"),
            (good.replace('"version": 1', '"version": 99'), "Upgrade"),
            (good.replace(s.GPU, "nowhere"), "not a PCI address"),
            (good.replace('"size": 4', '"size": 4000000000'), "no card has"),
            (good.replace('"domains"', '"guests"'), "domains"),
            (json.dumps(doubled), "repeats"),
            (" " * (17 << 20), "limit of 16 MiB"),
        ):
            self.path.write_text(text)
            self.assert_refused(self.run_on("audit"), str(self.path), words)

    def test_a_missing_snapshot_and_a_folder(self):
        self.path.unlink()
        self.assert_refused(self.run_on("plan"), "No such file")
        self.path.mkdir()
        self.assert_refused(self.run_on("plan"), "not a regular file")

    def test_a_snapshot_as_windows_saves_it(self):
        clean, text = self.run_on("plan"), self.path.read_text().replace("\n", "\r\n")
        for encoding in ("utf-8-sig", "utf-16"):
            self.path.write_bytes(text.encode(encoding))
            self.assertEqual(clean, self.run_on("plan"))


class StoredFormats(SnapshotTest):
    """The samples stand for what released versions wrote. Never regenerate them."""

    def test_a_snapshot_holds_the_whole_host(self):
        self.assertEqual(self.world.observe(), snapshot.load(str(self.path)))

    def test_snapshot_version_1(self):
        report = nova_mig("plan", "--snapshot", DATA / "snapshot-1.json", "--format", "json")
        self.assertLessEqual(
            {"mdev-stale", "provider-orphan", "capacity-overstated"}, report.codes()
        )
        self.assertEqual(
            {"class": s.CLASS_1G, "advertised": 19, "real": 9, "used": 1},
            report.json["capacity"][0],
        )

    def test_start_record_version_1(self):
        path = Path(__file__).parents[1] / "data/start-record-1.json"
        record = stored.START_RECORD.load(path)
        self.assertEqual(json.loads(path.read_text())["process"], record.process)
        self.assertEqual(s.TYPE_1G, record.config.groups[0].type)
        self.assertRaises(errors.BadInput, stored.START_RECORD.parse, path.read_text()[:-9], path)
