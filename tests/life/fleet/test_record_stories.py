"""Saved plans, and the record."""

import codecs
import os
import shutil
from pathlib import Path
from unittest import mock

from nova_mig.fleet import saved_plan
from tests.life.fleet import oracle
from tests.life.fleet.story import WHOLE, CloudStory, host
from tests.life.runs import Killed
from tests.support import cli
from tests.support.scenarios import GPU

DATA = Path(__file__).parents[2] / "data"


def kill():
    raise Killed


class SavedPlans(CloudStory):
    def save(self):
        self.path = self.cloud.folder / "plan.json"
        self.run_(*WHOLE, f"--out={self.path}")

    def follow(self, *more, status=0):
        command = self.run_(*WHOLE, f"--plan={self.path}", "--yes", *more, status=status)
        if status:
            self.assert_untouched(command)
        return command.err

    def test_its_choices_beat_others_that_are_as_good(self):
        self.born(host(), host(), host())
        first = self.build("m1", 1, locked=True)
        second, _ = self.build("m1", 2), self.build("m1", 3, locked=True)
        self.save()
        first.locked = False
        self.follow()
        self.assertEqual([(1, "ACTIVE")] * 2, self.where(first, second))

    def test_it_is_never_exceeded(self):
        self.two_in_the_way()
        self.save()
        self.assertIn("lacks: migrate", self.follow("--migrate=live", status=3))
        self.build("m2", 1)
        self.assertIn("a step that the plan lacks", self.follow(status=3))

    def test_it_restarts_none_that_it_has_shown_as_stopped(self):
        one, _ = self.two_in_the_way()
        self.nova.switch(one, "SHUTOFF")
        self.save()
        self.nova.switch(one, "ACTIVE")
        self.assertIn(f"lacks: migrate {one.uuid}", self.follow(status=3))

    def test_no_server_moves_once_there_is_room_without_that(self):
        self.two_in_the_way(host())
        self.save()
        self.nova.delete(next(s for s in self.nova.servers.values() if s.node.name == "gpu3.test"))
        self.cloud.rest()
        self.assertIn("no server has to move", self.follow(status=3))

    def test_it_tries_no_destination_that_it_lacks(self):
        servers = self.two_in_the_way(host(), cell=2)
        self.save()
        self.run_(*WHOLE, f"--plan={self.path}", "--yes", status=1)
        self.assertEqual([(1, "ACTIVE")] * 2, self.where(*servers))

    def test_a_killed_run_goes_on_with_it(self):
        servers = self.two_in_the_way()
        self.save()
        words = (*WHOLE, f"--plan={self.path}", "--yes")
        self.begin(*words).finish(until=lambda: self.nova.migrations).kill()
        self.follow()
        self.assertEqual([(2, "ACTIVE")] * 2, self.where(*servers))

    def test_one_that_does_not_fit_is_refused_with_its_cause(self):
        self.two_in_the_way()
        self.save()
        good = self.path.read_text()
        self.assertIn("same arguments", self.follow("--count=2", status=2))
        for text, words in (
            (good[:300], "damaged"),
            (good.replace('"migrate"', '"evacuate"'), "damaged"),
            (good.replace('"version": 1', '"version": 2'), "Upgrade nova-mig"),
            (good.replace("memory:", "https:"), "is for the cloud at https:"),
            ((DATA / "plan-1.json").read_text(), "not a saved fleet plan"),
        ):
            self.path.write_text(text)
            self.assertRegex(self.follow(status=2), f"^nova-mig: {self.path}: .*{words}.*\n$")
        self.path.write_bytes(codecs.BOM_UTF16_LE + good.replace("\n", "\r\n").encode("utf-16-le"))
        self.follow()

    def test_version_1(self):
        """The sample stands for what a release wrote. Never regenerate it."""
        self.two_in_the_way()
        self.path = DATA / "fleet-plan-1.json"
        self.assertEqual(11, len(saved_plan.FORMAT.read(self.path).steps))
        self.follow()


class Records(CloudStory):
    def entries(self, folder, status=0):
        result = cli.nova_mig("history", "--fleet", f"--record={folder}", "--format=json")
        self.assertEqual(status, result.status, result)
        return result.json["entries"]

    def test_both_sides_tell_who_has_asked_and_why(self):
        self.two_in_the_way()
        command = self.run_(*WHOLE, "--yes", "--reason=a workshop")
        entries = self.entries(command.record)
        told = {(entry["user"], entry["reason"], entry["result"]) for entry in entries}
        self.assertEqual({("alice as admin", "a workshop", "done")}, told)
        self.assertEqual(2, sum(entry["action"] == "migrate" for entry in entries))
        agent = self.cloud.agents[self.cloud.nodes[0]]
        history = oracle.entries(agent.state_dir / "history.jsonl")
        made = [entry for entry in history if entry["step"]["action"] == "create"]
        self.assertEqual({f"wish {entries[0]['wish']}"}, {entry["asked_by"] for entry in made})
        shown = cli.nova_mig("history", "--fleet", f"--record={command.record}").out
        self.assertIn("Why: a workshop", shown)

    def test_a_host_also_tells_of_a_user_and_of_an_option(self):
        self.born(host())
        (node,) = self.cloud.nodes
        agent = self.cloud.agents[node]
        with mock.patch.dict(os.environ, SUDO_USER="dave"):
            agent.upset(("write",), 1, kill)
            agent.command("layout", "set", GPU, "7g.40gb")
        agent.agent_pass()
        node.host.our_conf.options.update(keep_free="3g.20gb:1", hold_down=0)
        agent.agent_pass()
        history = oracle.entries(agent.state_dir / "history.jsonl")
        made = [(e["by"], e["asked_by"]) for e in history if e["step"]["action"] == "create"]
        self.assertEqual([("agent", "dave"), ("agent", "keep_free")], list(dict.fromkeys(made)))

    def test_a_kill_shows(self):
        self.two_in_the_way()
        command = self.begin(*WHOLE, "--yes").finish(until=lambda: self.nova.migrations)
        command.kill()
        last = self.entries(command.record)[-1]
        self.assertEqual(("migrate", "interrupted"), (last["action"], last["result"]))

    def test_one_that_cannot_be_written_stops_each_command_before_its_first_step(self):
        self.born(host())
        self.cloud.placement.add("nova-mig-card:gone.test_0000:42:00.0")
        (self.cloud.folder / "alice").touch()
        for words in (WHOLE, ("balance", "--floor=7g.40gb:1"), ("clean",)):
            self.run_(*words)
            command = self.run_(*words, "--yes", status=1)
            self.assertRegex(command.err, "fleet-history.jsonl: .* --record")
            self.assert_untouched(command)

    def test_a_move_is_confirmed_though_the_record_fails_meanwhile_and_no_other_begins(self):
        servers = self.two_in_the_way()
        command = self.begin(*WHOLE, "--yes").finish(until=lambda: self.nova.migrations)
        shutil.rmtree(command.record)
        command.record.touch()
        self.assertEqual(1, command.finish().status)
        self.assertEqual([(1, "ACTIVE"), (2, "ACTIVE")], sorted(self.where(*servers)))

    def test_version_1_and_a_damaged_line(self):
        """The sample stands for what a release wrote. Never regenerate it."""
        self.born(host())
        path = self.cloud.folder / "fleet-history.jsonl"
        shutil.copy(DATA / "fleet-history-1.jsonl", path)
        entries = self.entries(path.parent)
        actions = {"wish", "await", "migrate", "confirm", "hold", "release", "set-limit"}
        self.assertEqual(
            {*actions, "delete-provider", "delete-class"}, {e["action"] for e in entries}
        )
        path.write_text(path.read_text() + '\n{"version": 1')
        self.assertEqual(entries, self.entries(path.parent, status=1))
