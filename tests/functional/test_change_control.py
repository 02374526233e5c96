"""Saved plans, declared layouts and the history, as an operator uses them."""

from tests.support import inside
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.scenarios import ALL, GPU, VF1, VF4

PLAN = "/run/reviewed.plan"
HALVES = f"[layout_halves]\ngpus = {GPU}\nslices = 4g.20gb, 3g.20gb\n"


def deeds(steps):
    return [(step["action"], step["subject"]) for step in steps]


class ChangeControl(AgentTest):
    def test_only_what_was_reviewed_is_done_and_all_of_it_is_on_record(self):
        self.start(s.broken(), restore_hardware=True, boot_wait=0)
        before, planned = self.state(), self.report("plan", "--out", PLAN).json["steps"]
        self.lab.call(inside.edit_nova_conf, VF1, ALL[9])
        refused = self.nova_mig("apply", "--plan", PLAN, status=3)
        self.assertIn(f"retire the provider of {VF1}", refused.err)
        self.assertEqual((before, []), (self.state(), self.report("history").json["entries"]))

        self.lab.call(inside.edit_nova_conf, ALL[9], VF1)
        self.nova_mig("apply", "--plan", PLAN)
        self.assertIsNone(self.state().of(VF4))
        entries = self.report("history").json["entries"]
        self.assertEqual(deeds(planned), deeds(entries))
        self.assertEqual({("command", "done")}, {(e["by"], e["result"]) for e in entries})

        self.control("reboot")
        self.nova_mig("boot")
        self.lab.call(inside.remove_mdev, self.state().on(VF1))
        self.start_agent()
        self.until(lambda: self.report("history").json["entries"][-1]["by"] == "agent")
        later = {(e["by"], e["action"]) for e in self.report("history").json["entries"]}
        expected = {("boot", "enable-vfs"), ("boot", "create"), ("boot", "restore")}
        self.assertLessEqual(expected, later)

    def test_a_plan_for_another_host_is_refused(self):
        self.start(s.broken())
        self.nova_mig("plan", "--out", PLAN)
        self.lab.run("sed", "-i", f"s/{s.HOST}/gpu2.test/", PLAN)
        before = self.state()
        self.assertIn("gpu2.test", self.nova_mig("apply", "--plan", PLAN, status=2).err)
        self.assertEqual(before, self.state())

    def test_a_card_from_the_factory_gets_its_declared_layout_only_when_told(self):
        self.start(s.host(s.MAP_ONCE, {}, [s.gpu([], mig=False, vfs=False)]), groups=HALVES)
        (waiting,) = (
            found
            for found in self.report("audit", status=3).json["findings"]
            if found["code"] == "layout-pending"
        )
        self.assertIn("apply --layouts", waiting["fix"])
        self.assertEqual([], self.report("apply", status=3).json["steps"])
        self.nova_mig("apply", "--layouts")
        self.assertEqual(["4g.20gb@0", "3g.20gb@4"], self.lab.call(inside.slices))
        self.assertEqual(2, len(self.state().mdevs))

    def test_the_plan_shows_what_the_agent_would_do_and_can_approve_it(self):
        self.start(s.mapped_once(), groups=HALVES)
        report = self.report("plan").json
        self.assertEqual([], report["steps"])
        self.assertEqual(3, deeds(report["layout_steps"]).count(("destroy", GPU)))
        self.nova_mig("plan", "--layouts", "--out", PLAN)
        taken = self.report("apply", "--plan", PLAN).json["steps"]
        self.assertEqual(deeds(report["layout_steps"]), deeds(taken))
        self.assertEqual(["4g.20gb@0", "3g.20gb@4"], self.lab.call(inside.slices))
