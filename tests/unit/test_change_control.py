"""Saved plans and the history, without a lab."""

import json
import random
from dataclasses import replace
from unittest import mock

from nova_mig.errors import StalePlan, Unavailable
from nova_mig.host import history, saved_plan
from nova_mig.model.goals import Goals
from nova_mig.model.intents import Drain, Intents
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.plan import approval
from nova_mig.systems.storage import journal
from tests.support import depth, hosts
from tests.support import scenarios as s
from tests.support.cli import nova_mig
from tests.support.scenarios import CLASS_2G, VF2, VF4
from tests.support.site import WorldSite
from tests.support.world import World, read_config
from tests.unit.test_commands import DATA, SnapshotTest


class SavedPlans(SnapshotTest):
    def reviewed(self, world):
        self.save(world.observe())
        self.plan = self.path.with_name("reviewed.plan")
        self.assertEqual(0, self.run_on("plan", "--out", self.plan).status)
        return saved_plan.load(str(self.plan))

    def apply(self, site, saved):
        goals = Goals(approved_vfs=approval.vfs_with_slices(saved))
        outcome = site.run(lambda host: assess(host, goals, [approval.policy(saved)]))
        return outcome.taken, approval.refused(saved, outcome.after.plan)

    def test_an_empty_plan_approves_nothing(self):
        world = World(s.pinned())
        saved = self.reviewed(world)
        world.config = read_config(
            s.conf({s.TYPE_1G: [s.VF0, s.VF4], s.TYPE_2G: [VF2], s.TYPE_3G: [s.VF3]})
        )
        taken, refused = self.apply(WorldSite(world), saved)
        self.assertEqual(([], list(world.assess().steps)), (taken, refused))
        self.assertNotEqual([], refused)

    def test_a_run_that_is_cut_short_finishes_with_the_same_plan(self):
        leftover = [s.mdev(1, s.VF0, s.TYPE_1G, defined=True, active=False)]
        three = [s.VF0, s.VF1, s.VF5]
        crowded = s.host(
            {s.TYPE_1G: three}, {s.CLASS_1G: three}, [s.gpu(s.SEVEN[:1])], mdevs=leftover
        )
        for document in (s.broken(), crowded):
            saved = self.reviewed(World(document))
            for cut in range(len(saved.steps) + 1):
                world = World(document)
                list(map(world.take, world.assess().steps[:cut]))
                self.assertEqual([], self.apply(WorldSite(world), saved)[1], cut)
                self.assertEqual((), world.assess().steps)

    def test_its_own_fence_is_lifted_from_a_claim_that_slips_through(self):
        world = World(s.sixteen_for_seven())
        saved, site, last = self.reviewed(world), WorldSite(world), world.offers[s.ALL[-1]]
        site.when(lambda now: now[0] == "wait", lambda: last.consumers.append(s.server_id(9)))
        taken, refused = self.apply(site, saved)
        self.assertEqual(("lift", 0), (taken[-1].action.value, last.reserved))
        self.assertIn(s.ALL[-1], [step.subject for step in refused])

    def test_a_reslice_that_the_file_does_not_show_is_not_stored(self):
        world = hosts.being_resliced(random.Random(1))
        asked, world.intents = world.intents, Intents()
        self.assertEqual(Intents(), approval.intents(self.reviewed(world), Intents(), asked))
        world.intents = asked
        self.assertEqual(asked, approval.intents(self.reviewed(world), Intents(), asked))

    def test_a_change_during_the_run_ends_it(self):
        saved, site = self.reviewed(self.world), WorldSite(self.world)
        other = read_config(s.conf({s.TYPE_1G: [s.VF0], s.TYPE_3G: [s.VF3]}))
        site.when(lambda now: now[0] == "wait", lambda: setattr(self.world, "config", other))
        taken, refused = self.apply(site, saved)
        self.assertEqual({"fence"}, {step.action.value for step in taken})
        self.assertNotEqual([], refused)

    def test_a_trait_that_was_set_since_is_not_lost_unseen(self):
        world = World(s.pinned(providers={**s.PUBLISHED, CLASS_2G: [VF2, VF4]}))
        saved = self.reviewed(world)
        world.offers[VF4].traits = ("CUSTOM_GOLD",)
        self.assertEqual([], self.apply(WorldSite(world), saved)[0])

    def test_no_step_is_taken_that_the_file_lacks_on_any_kind_of_card(self):
        taken = 0
        for seed in range(depth.size(quick=10, usual=40, slow=1000)):
            world = hosts.of_any_kind(seed)
            saved_plan.save(str(self.path), world.assess(), layouts=False)
            saved = saved_plan.load(str(self.path))
            approved = {(step.action, step.subject) for step in saved.steps}
            steps = self.apply(WorldSite(world), saved)[0]
            self.assertLessEqual({(s.action.value, s.subject) for s in steps}, approved, seed)
            taken += len(steps)
        self.assertGreater(taken, 0)

    def test_bad_files_are_refused_before_the_host_is_read(self):
        self.reviewed(self.world)
        good = self.plan.read_text()
        for text, words in (
            ("", "damaged"),
            (good[:300], "damaged"),
            (self.path.read_text(), "not a saved plan"),
            (good.replace('"version": 1', '"version": 2'), "Upgrade"),
            (good.replace('"fence"', '"burn"'), "no step is called 'burn'"),
        ):
            self.plan.write_text(text)
            result = nova_mig("apply", "--plan", self.plan)
            self.assertEqual((2, ""), (result.status, result.out))
            self.assertRegex(result.err, f"{self.plan}.*{words}")

    def test_a_plan_as_windows_saves_it(self):
        saved, text = self.reviewed(self.world), self.plan.read_text().replace("\n", "\r\n")
        for encoding in ("utf-8-sig", "utf-16"):
            self.plan.write_bytes(text.encode(encoding))
            self.assertEqual(saved, saved_plan.load(str(self.plan)))

    def test_version_1(self):
        """The sample stands for what a released version wrote. Never regenerate it."""
        saved = saved_plan.load(str(DATA / "plan-1.json"))
        taken, refused = self.apply(WorldSite(self.world), saved)
        self.assertEqual((s.HOST, len(saved.steps), []), (saved.host, len(taken), refused))


class History(SnapshotTest):
    def setUp(self):
        super().setUp()
        self.folder = self.path.parent / "state"
        self.file, self.log = self.folder / "history.jsonl", history.History(self.folder, "agent")
        self.path.write_text(f"[DEFAULT]\nstate_dir = {self.folder}\n")
        self.host, self.steps = self.world.observe(), self.world.assess().steps

    def note(self, step, error=None):
        with self.log.recording(self.host, step):
            if error:
                raise error

    def show(self, *arguments):
        return nova_mig("history", "--config-file", self.path, *arguments)

    def entries(self, *arguments):
        return self.show("--format", "json", *arguments).json["entries"]

    def test_each_ending(self):
        self.note(self.steps[0])
        for error in (Unavailable("down"), StalePlan("claimed"), SystemExit()):
            self.assertRaises(type(error), self.note, self.steps[0], error)
        results = ["done", "failed: down", "abandoned: claimed", "interrupted"]
        self.assertEqual(results, [entry["result"] for entry in self.entries()])

    def test_a_drain_that_takes_no_step(self):
        drained = Intents(drains=(Drain(s.GPU, ()),))
        for old, new in ((Intents(), drained), (drained, drained), (drained, Intents())):
            self.log.note_drains(old, new)
        self.assertEqual(["drain", "undrain"], [entry["action"] for entry in self.entries()])

    def test_a_line_that_was_cut_short_spoils_no_other(self):
        self.note(self.steps[0])
        self.file.write_text(self.file.read_text()[:-20])
        self.note(self.steps[1])
        result = self.show("--format", "json")
        self.assertEqual(
            (1, ["interrupted", "done"]),
            (result.status, [entry["result"] for entry in result.json["entries"]]),
        )
        self.assertIn(f"{self.file}:3", result.err)

    def test_its_size_is_bounded_and_the_newest_stay(self):
        with mock.patch.object(journal, "MAX_BYTES", 5000):
            for number in range(40):
                self.note(replace(self.steps[0], reason=str(number)))
        self.assertLess(sum(path.stat().st_size for path in self.folder.iterdir()), 12_000)
        kept = [int(entry["reason"]) for entry in self.entries()]
        self.assertEqual(list(range(40))[-max(4, len(kept)) :], kept)

    def test_one_that_cannot_be_written_stops_nothing(self):
        self.file.mkdir(parents=True)
        with mock.patch.object(history.LOG, "warning") as warning:
            list(map(self.note, self.steps))
        self.assertEqual((1, 2), (warning.call_count, self.show().status))

    def test_names_stay_text(self):
        self.note(replace(self.steps[0], reason="[bold]\x1b[2J"))
        self.assertIn(r"[bold]\x1b[2J", self.show().out)

    def test_version_1_and_since(self):
        """The sample stands for what a released version wrote. Never regenerate it."""
        self.assertEqual([], self.entries())
        self.folder.mkdir()
        self.file.write_text((DATA / "history-1.jsonl").read_text())
        self.note(self.steps[0])
        first = self.entries()[0]
        self.assertEqual(
            ("command", "fence", "done"), (first["by"], first["action"], first["result"])
        )
        self.assertIn("capacity=1", first["before"])
        stored = {json.loads(line)["id"] for line in self.file.read_text().split("\n") if line}
        for since, number in (("2h", 1), ("2020-01-01", len(stored)), ("2999-01-01T00:00Z", 0)):
            self.assertEqual(number, len(self.entries("--since", since)), since)
        for since in ("", "yesterday", "9" * 30 + "d"):
            self.assertEqual(2, self.show("--since", since).status, since)
