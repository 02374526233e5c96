"""Refusals and bad input change nothing."""

import json
import os

from tests.life.story import APPLY, GPU, HALVES, THREE_G, Story, mapped_once, servers


class Refusals(Story):
    def drained(self):
        self.begin(mapped_once(HALVES), *servers(THREE_G))
        self.tell(("run", "layout", "set", GPU, "7g.40gb", "--drain"))

    def test_a_plan_shows_the_end_of_a_drain_and_applies(self):
        self.drained()
        done = self.tell(
            ("delete", 1), ("run", "plan", "--out", "PLAN"), ("run", "apply", "--plan", "PLAN")
        )
        self.assertEqual((0, ["7g.40gb"]), (done.status, self.slices))

    def test_a_refused_plan_ends_no_drain(self):
        self.drained()
        done = self.tell(
            ("run", "plan", "--out", "PLAN"), ("delete", 1), ("run", "apply", "--plan", "PLAN")
        )
        self.assertIn("Nothing was changed", done.err)
        self.assertEqual(
            1, len(json.loads(self.life.runs.stored()["intents.json"])["intents"]["drains"])
        )

    def test_a_drain_that_could_end_can_still_be_undone(self):
        self.drained()
        self.assertEqual(0, self.tell(("delete", 1), ("run", "undrain", GPU)).status)
        self.assertEqual(["3g.20gb"] * 2, self.slices)


class BadInput(Story):
    def test_an_empty_answer_at_any_point_is_an_error_and_no_crash(self):
        for words in (("agent",), ("apply",), ("drain", GPU), ("clean", "--yes")):
            failed = 0
            for after in range(0, 60, 3):
                self.begin(mapped_once(publish=True), ("garble", after))
                done = self.tell(("run", *words))  # It raises whatever is not handled.
                if not done.is_disturbed:
                    break
                failed += done.status == 1
            self.assertLess(0, failed, words)

    def test_a_pipe_in_place_of_a_file_holds_up_no_boot(self):
        for name in ("last-seen.json", "intents.json", "nova.json", "history.jsonl"):
            self.begin(mapped_once(), *servers(THREE_G), APPLY, ("reboot", "none"))
            (path := self.life.runs.state_dir / name).unlink(missing_ok=True)
            os.mkfifo(path)
            self.life.runs.command("boot")
            self.assert_all_can_start(1)
