"""Re-slicing, draining and the agent's own layouts, in the lab."""

import json
import os
import signal
import subprocess
from functools import partial
from pathlib import Path

from nova_mig.lab import cloud, paths
from nova_mig.model.labels import VERIFIED
from tests.support import agent, cli, depth, inside, meddle
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.scenarios import ALL, CLASS_1G, CLASS_2G, CLASS_4G, GPU, GPU2, TYPE_1G, VF0, VF1

BIG = ("layout", "set", GPU, "4g.20gb", "3g.20gb")
AFTER = ["4g.20gb@0", "3g.20gb@4"]
INTENTS = Path("/var/lib/nova-mig/intents.json")


def kill_at(step):
    with subprocess.Popen(["nova-mig", *BIG], stderr=subprocess.PIPE, text=True) as command:
        next(line for line in command.stderr if line.startswith(f"[{step}/"))
        command.kill()


def destroys_the_2g(step):
    return step.action.value == "destroy" and step.target.place.profile == "2g.10gb"


def set_with(action):
    with meddle.before_step(destroys_the_2g, action):
        return cli.nova_mig(*BIG)


def leave(number):
    inside.domain(number, "destroy")
    inside.domain(number, "undefine")
    cloud.placement("DELETE", f"/allocations/{s.server_id(number)}")


class LayoutTest(AgentTest):
    def slices(self, gpu=GPU):
        return self.lab.call(inside.slices, gpu)

    def assert_ends_with(self, slices, free):
        self.assertEqual(slices, self.slices())
        self.assertTrue(self.lab.call(inside.domain, 1, "isActive"))
        self.assertEqual(s.mdev_id(1), self.state().on(ALL[10]))
        self.control("nova-update")
        self.assertEqual(free, self.state().free)
        self.assert_settled()


class Set(LayoutTest):
    def test_what_is_refused_or_only_planned_changes_nothing(self):
        self.start(s.mapped_once())
        before = self.state()
        for status, words, arguments in (
            (3, s.server_id(1), [GPU, "7g.40gb"]),
            (2, "it has 1g.5gb", [GPU, "1g.6gb"]),
            (2, f"the host has {GPU}", [GPU2, "1g.5gb"]),
        ):
            self.assertIn(words, self.nova_mig("layout", "set", *arguments, status=status).err)
        steps = self.nova_mig(*BIG, "--dry-run", "--format=json").json["steps"]
        self.assertEqual({"profile": "4g.20gb", "start": 0, "size": 4}, steps[-2]["slice"])
        self.set_options(groups=f"[layout_x]\ngpus = {GPU}\nslices = 3g.20gb\n")
        self.assertIn("[layout_x] declares", self.nova_mig(*BIG, status=3).err)
        self.set_options()
        self.control("stop", "placement")
        self.nova_mig(*BIG, status=1)
        self.control("start", "placement")
        self.assertEqual((before, s.MIXED), (self.state(), self.slices()))
        self.assertFalse(self.lab.call(INTENTS.exists))

    def test_the_former_layout_comes_back_when_the_driver_refuses(self):
        self.start(s.mapped_once(gpus=[s.gpu(refuses=["4g.20gb"])]))
        self.assertIn("Insufficient Resources", self.nova_mig(*BIG, status=1).err)
        self.assert_ends_with(s.MIXED, {CLASS_1G: 2, CLASS_2G: 1})

    def test_a_claim_halfway_keeps_its_slice(self):
        self.start(s.mapped_once())
        result = self.lab.call(set_with, partial(inside.land, VF1, CLASS_1G))
        self.assertEqual((3, s.mdev_id(3)), (result.status, self.state().on(VF1)), result)
        self.assert_ends_with(s.MIXED, {CLASS_1G: 1, CLASS_2G: 1})

    def test_an_mdev_in_the_last_instant_keeps_its_slice(self):
        self.start(s.mapped_once())
        sneak = partial(inside.make_mdev, 9, ALL[8], s.TYPE_2G)
        self.assertIn(s.mdev_id(9), self.lab.call(set_with, sneak).err)
        self.assertEqual((s.MIXED, s.mdev_id(9)), (self.slices(), self.state().on(ALL[8])))

    @depth.slow_test
    def test_a_card_that_was_emptied_stays_so_over_a_boot(self):
        self.start(s.mapped_once(None), restore_hardware=True)
        self.nova_mig("apply")
        self.nova_mig("layout", "set", GPU, "none")
        self.control("reboot")
        self.nova_mig("boot")
        self.assertEqual([], self.slices())

    def test_a_new_host_from_nothing(self):
        cards = [s.gpu([], mig=False, vfs=False), s.gpu([], GPU2, mig=False, needs_reset=True)]
        self.start(s.host("", {}, cards))
        lab_conf = self.lab.call(paths.NOVA_CONF.read_text)
        self.lab.call(os.unlink, paths.NOVA_CONF)
        self.nova_mig("layout", "set", GPU, "1g.6gb", status=2)
        self.assertIn("not in MIG mode", self.nova_mig("layout", "show", GPU).out)
        self.assertIn("reset", self.nova_mig("layout", "set", GPU2, "7g.40gb", status=1).err)
        self.assertIn("until it is free or", self.nova_mig("layout", "show", GPU2).out)
        self.assertIn("config generate", self.nova_mig(*BIG).err)
        groups = self.nova_mig("config", "generate", "--map-once").out
        self.lab.call(paths.NOVA_CONF.write_text, lab_conf + groups)
        self.control("nova-update")
        self.nova_mig("apply")
        self.assertEqual((AFTER, {CLASS_4G: 1, s.CLASS_3G: 1}), (self.slices(), self.state().free))


@depth.one_test_for_each(depth.sample(range(1, 12), 1))
class Kills(LayoutTest):
    def check_apply_finishes_after_a_kill_at_step(self, step):
        self.start(s.mapped_once())
        self.lab.call(kill_at, step)
        self.nova_mig("apply")
        self.assert_ends_with(AFTER, {CLASS_4G: 1})
        self.assertEqual([], json.loads(self.lab.call(INTENTS.read_text))["intents"]["reslices"])


class Drain(LayoutTest):
    def test_it_outlasts_restarts_and_a_reboot(self):
        self.start(s.mapped_once(nova_compute=True), restore_hardware=True)
        self.start_agent()
        self.until(lambda: VERIFIED in self.state().of(ALL[10])["traits"])
        self.stop_agent()
        result = self.nova_mig("drain", GPU)
        self.assertIn(s.server_id(1), result.out)
        self.assertIn("airtight only", result.err)
        self.assertNotIn(VERIFIED, self.state().of(ALL[10])["traits"])
        self.control("restart", "nova-compute")
        self.assert_ends_with(["3g.20gb@4"], {})
        self.nova_mig(*BIG, status=3)
        self.start_agent()
        self.lab.call(leave, 1)
        self.until(lambda: not self.slices())
        self.stop_agent()
        self.control("reboot")
        self.nova_mig("boot")
        self.assertEqual([], self.slices())
        self.nova_mig("undrain", GPU)
        self.assertEqual((s.MIXED, 4), (self.slices(), len(self.state().mdevs)))
        self.nova_mig("undrain", GPU, status=2)

    def test_a_damaged_file_stops_repairs_since_any_card_may_be_drained(self):
        self.start(s.host())
        self.lab.call(INTENTS.parent.mkdir)
        self.lab.call(INTENTS.write_text, "{")
        self.assertIn(f"{INTENTS}: damaged", self.nova_mig("apply", status=1).err)
        self.assertEqual({}, self.state().mdevs)


class ByTheAgent(LayoutTest):
    @depth.slow_test
    def test_an_outage_halfway_is_no_refusal(self):
        groups = f"[layout_big]\ngpus = {GPU}\nslices = 4g.20gb, 3g.20gb\n"
        self.start(s.mapped_once(), groups=groups, settle_time=5)
        self.start_agent()
        self.until_logged("claims in flight")
        self.control("stop", "placement")
        self.until_logged("Cannot check Placement")
        self.control("start", "placement")
        self.until(lambda: self.slices() == AFTER)
        self.assertNotIn("layout-refused", self.log())

    def test_a_declared_layout_is_reached_as_servers_leave(self):
        groups = "[layout_whole]\ngpus = *A100*\nslices = 7g.40gb\n"
        self.start(s.mapped_once(), groups=groups, mode="observe")
        self.start_agent()
        self.until_logged("Found layout-pending")
        self.pass_by()
        self.assertEqual((s.MIXED, False), (self.slices(), self.lab.call(INTENTS.exists)))
        self.set_options(interval=1, groups=groups)
        self.lab.call(agent.send, signal.SIGHUP)
        self.until(lambda: self.slices() == ["3g.20gb@4"])
        self.lab.call(leave, 1)
        self.until(lambda: self.state().on(ALL[13]))
        self.assertEqual(["7g.40gb@0"], self.slices())
        self.stop_agent()

    def test_elastic_slicing_refills_and_tries_a_refused_layout_once(self):
        document = s.mapped_once(gpus=[s.gpu(refuses=["4g.20gb"])])
        self.start(document, keep_free="1g.5gb:3", hold_down=0)
        self.start_agent()
        self.until(lambda: self.state().on(s.VF2))
        self.lab.call(inside.land, VF0, CLASS_1G)
        self.until(lambda: self.state().on(s.VF3))
        self.assertEqual([*s.SEVEN[:4], "3g.20gb@4"], self.slices())
        self.lab.call(cloud.placement, "DELETE", f"/allocations/{s.server_id(9)}")
        self.set_options(interval=1, keep_free="4g.20gb", hold_down=0)
        self.lab.call(agent.send, signal.SIGHUP)
        self.until_logged("Found layout-refused")
        self.pass_by(3)
        self.assertEqual(1, self.metric("step_failures_total"))
        self.assertEqual([*s.SEVEN[:4], "3g.20gb@4"], self.slices())
        self.assertEqual(4, sum(kind == TYPE_1G for _, kind in self.state().mdevs.values()))
