"""The agent comes through kills, outages and sick cards, with every server's mdev intact."""

import itertools
import os
import signal
import sys
from pathlib import Path

import psutil

from nova_mig.lab import keystone, paths
from nova_mig.model.labels import VERIFIED
from tests.functional.test_faults import children_in_the_driver, children_that_fork, send
from tests.support import agent, depth, inside
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.scenarios import CLASS_1G, CLASS_2G, CLASS_3G, GPU2, TYPE_1G, VF0, VF1, VF4
from tests.support.world import World

# The repair's steps, and a label for each of the four slices.
STEPS = len(World(s.broken()).assess().steps) + 4
MOMENTS = [f"{n}_after_{ms}_ms" for n, ms in itertools.product(range(1, STEPS + 1), (0, 60))]


def threads(pid):
    return psutil.Process(pid).num_threads()


def revoke_tokens():
    """Disabling a user ends its tokens, as their expiry does."""
    admin, users = keystone.session(), f"{paths.KEYSTONE_URL}/v3/users"
    (user,) = admin.get(f"{users}?name=nova").json()["users"]
    for enabled in (False, True):
        admin.patch(f"{users}/{user['id']}", json={"user": {"enabled": enabled}})


class FaultTest(AgentTest):
    def assert_server_unharmed(self):
        self.assertEqual(s.mdev_id(1), self.state().on(VF0))
        self.assertTrue(self.lab.call(inside.domain, 1, "isActive"))

    def until_repaired(self):
        def done():
            state = self.state()
            labelled = [p for p in state.providers.values() if VERIFIED in p["traits"]]
            return len(labelled) == 4 and state.of(VF4) is None and len(state.definitions) == 3

        self.until(done)
        self.pass_by(1, result="good")
        self.assertEqual({CLASS_1G: 1, CLASS_2G: 1, CLASS_3G: 1}, self.state().free)
        self.assert_server_unharmed()


@depth.one_test_for_each(depth.sample(MOMENTS, 1))
class Kills(FaultTest):
    def check_it_finishes_after_a_kill_in_step(self, moment):
        step, _, milliseconds, _ = moment.split("_")
        self.start(s.broken())
        doomed = [sys.executable, "-m", "tests.support.doomed_agent"]
        self.start_agent(*doomed, step, str(int(milliseconds) / 1000))
        self.assertEqual(-signal.SIGKILL, self.lab.call(agent.wait))
        self.assert_server_unharmed()
        self.start_agent()
        self.until_repaired()
        self.assert_settled()


class Outages(FaultTest):
    @depth.slow_test
    def test_placement_is_down_from_the_start(self):
        self.start(s.broken())
        before = self.state()
        self.control("stop", "placement")
        self.start_agent()
        self.pass_by(3, result="partial")
        self.assertEqual(before.mdevs, self.lab.call(inside.mdevs))
        self.assertEqual(1, self.log().count("Cannot check Placement"))
        self.assertEqual(0, self.metric("last_good_pass_timestamp_seconds"))
        self.control("start", "placement")
        self.until_repaired()

    @depth.slow_test
    def test_libvirtd_freezes_and_restarts_and_events_still_come(self):
        self.start(s.broken(), interval=3600, libvirt_timeout=2)
        self.start_agent()
        self.until(lambda: self.metric("passes_total", result="good"))
        self.lab.call(send, "libvirt", signal.SIGSTOP)
        self.lab.call(agent.send, signal.SIGHUP)
        self.until_logged("Reloaded")  # Two signals during one pass make one reload.
        self.pass_by(1, result="partial")
        self.lab.call(agent.send, signal.SIGHUP)  # It drops connections on which calls are stuck.
        self.until_logged("Reloaded", 2)
        self.pass_by(1, result="partial")
        stuck = self.lab.call(threads, self.pid)
        self.pass_by(2, result="partial")
        self.assertLessEqual(self.lab.call(threads, self.pid), stuck + 1)
        self.lab.call(send, "libvirt", signal.SIGCONT)
        self.until_logged("Can check libvirt again")
        self.control("stop", "libvirt")
        self.until_logged("Cannot check libvirt", 2)  # Only the closed connection can tell it.
        good = self.metric("passes_total", result="good")
        self.control("start", "libvirt")
        self.until(lambda: self.metric("passes_total", result="good") > good)
        self.lab.call(inside.remove_mdev, self.state().on(VF1))
        self.until(lambda: self.state().on(VF1))
        self.assert_server_unharmed()
        self.stop_agent()

    def test_a_card_that_hangs_is_fenced_in_time_and_comes_back(self):
        far = s.vf(0, GPU2)
        document = s.host(
            {TYPE_1G: [VF0, VF1, far]},
            {CLASS_1G: [VF0, VF1, far]},
            [s.gpu(s.SEVEN[:2]), s.gpu(s.SEVEN[:1], GPU2)],
            mdevs=[s.mdev(1, VF0, TYPE_1G), s.mdev(2, VF1, TYPE_1G), s.mdev(3, far, TYPE_1G)],
            servers=[s.server(1, "running", [VF0], [1])],
        )
        self.start(document, gpu_timeout=4, fence_unreadable_after=3600)
        self.start_agent()
        self.until(lambda: VERIFIED in self.state().of(far)["traits"])
        before = self.state()
        self.control("fault", s.GPU, "hang")
        self.until_logged("Found gpu-unreadable")
        self.lab.call(inside.remove_mdev, s.mdev_id(3))
        self.until(lambda: self.state().on(far))
        self.pass_by(3)
        self.assertEqual(before.of(VF1), self.state().of(VF1))
        # One is stuck in the sick card, one waits for that one, and one is a pass's.
        self.assertLessEqual(self.lab.call(children_in_the_driver), 3)

        self.set_options(interval=1, gpu_timeout=4, fence_unreadable_after=1)
        self.lab.call(agent.send, signal.SIGHUP)
        self.until(lambda: VERIFIED not in self.state().of(VF1)["traits"])
        state = self.state()
        self.assertEqual((0, 1), (state.free_on(VF1), state.free_on(far)))
        self.assertEqual(before.of(VF0)["inventories"], state.of(VF0)["inventories"])
        self.control("fault", s.GPU, "none")
        self.until(lambda: self.state().of(VF1) == before.of(VF1))
        self.assert_server_unharmed()


@depth.one_test_for_each(depth.sample(["password", "application_credential"], 1))
class Keystone(FaultTest):
    def check_it_outlives_its_token_and_an_outage_with(self, kind):
        self.start(s.broken(keystone=kind), debug=True)
        self.start_agent()
        self.until_repaired()
        self.lab.call(revoke_tokens)
        self.pass_by(2, result="good")
        refusals = self.lab.call((paths.ROOT / "guarded-placement.log").read_text)
        self.assertIn("Authorization failed for token", refusals)
        self.control("stop", "keystone")
        self.until_logged("Cannot check Placement")
        self.control("start", "keystone")
        self.pass_by(1, result="good")
        self.stop_agent()
        self.assertNotIn(keystone.PASSWORD, self.log() + self.nova_mig("snapshot").out)
        self.lab.call(inside.edit_nova_conf, keystone.PASSWORD, "wrong")
        self.assertIn("Keystone answers 401", self.nova_mig("audit", status=1).err)


class AskingTheCards(AgentTest):
    def test_one_child_serves_each_pass_and_is_replaced_and_leaves_with_the_agent(self):
        self.start(s.pinned())
        self.start_agent()
        self.pass_by(1)
        (first,) = self.lab.call(children_that_fork)
        self.pass_by()
        self.assertEqual([first], self.lab.call(children_that_fork))
        self.assertNotIn("libnvidia-ml", self.lab.call(Path(f"/proc/{first}/maps").read_text))

        self.lab.call(os.kill, first, signal.SIGKILL)
        self.pass_by(result="good")
        self.assertNotIn(first, self.lab.call(children_that_fork))
        self.lab.call(agent.send, signal.SIGKILL)
        self.until(lambda: not self.lab.call(children_that_fork))
