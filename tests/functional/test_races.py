"""Someone else acts in the middle of a repair (safety rules 2, 3, 4 and 9)."""

import signal
import subprocess
from functools import partial

from nova_mig.errors import Unavailable
from nova_mig.lab import cloud
from nova_mig.systems.linux import runtime
from tests.support import cli, depth, inside, meddle
from tests.support import scenarios as s
from tests.support.lab import LabTest
from tests.support.scenarios import CLASS_1G, CLASS_2G, CLASS_3G, TYPE_1G, VF0, VF1, VF2, VF4
from tests.support.world import World
from tests.unit.test_executor import surplus


def orphan():
    return s.pinned(providers={**s.PUBLISHED, CLASS_2G: [VF2, VF4]})


def fail():
    raise Unavailable("Placement went away")


def apply_while_locked():
    with runtime.lock("host", 0, "taken"):
        return cli.nova_mig("apply")


def interrupt(step, number):
    """Signals a real process as it announces that step. Returns its status."""
    with subprocess.Popen(
        ["nova-mig", "apply"], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    ) as child:
        next(line for line in child.stderr if line.startswith(f"[{step}/"))
        child.send_signal(number)
        child.stderr.read()
    return child.returncode


class Fence(LabTest):
    def test_a_claim_just_before_it_is_not_fenced_and_gets_a_slice(self):
        self.start(s.host({TYPE_1G: [VF0, VF1]}, {CLASS_1G: [VF0, VF1]}, [s.gpu(s.SEVEN[:1])]))
        self.lab.call(meddle.apply_with_step, "fence", partial(inside.land, VF1, CLASS_1G))
        state = self.state()
        self.assertEqual([(VF1, TYPE_1G)], list(state.mdevs.values()))
        self.assertEqual((0, {}), (state.of(VF1)["inventories"][CLASS_1G]["reserved"], state.free))

    def test_a_claim_just_after_it_keeps_its_mdev(self):
        self.start(surplus())
        land = partial(inside.land, VF1, CLASS_1G)
        self.lab.call(meddle.apply_with_request, "PUT", "inventories", land, True)
        self.assertEqual({s.mdev_id(2): (VF1, TYPE_1G)}, self.state().mdevs)


class Retire(LabTest):
    def assert_attached_with_its_server(self):
        provider = self.state().of(VF4)
        self.assertEqual(
            (cloud.provider_uuid(s.HOST), [s.server_id(9)], []),
            (provider["parent"], provider["allocations"], provider["aggregates"]),
        )
        self.assertEqual(0, provider["inventories"][CLASS_2G]["reserved"])

    def test_a_claim_just_before_the_detach(self):
        self.start(orphan())
        self.lab.call(
            meddle.apply_with_request,
            "PUT",
            "parent_provider_uuid",
            partial(inside.land, VF4, CLASS_2G),
        )
        self.assert_attached_with_its_server()

    def test_a_claim_after_the_emptying_is_never_detached(self):
        self.start(orphan())
        self.lab.call(
            meddle.apply_with_request, "PUT", "aggregates", partial(inside.land, VF4, CLASS_2G)
        )
        self.assert_attached_with_its_server()

    def test_giving_up_puts_the_inventory_back(self):
        self.start(orphan())
        result = self.lab.call(meddle.apply_with_request, "PUT", "aggregates", fail)
        provider = self.state().of(VF4)
        self.assertEqual(
            (1, [CLASS_2G], []),
            (result.status, list(provider["inventories"]), provider["aggregates"]),
        )
        self.assertEqual(["retire"], [step["action"] for step in result.json["failed_steps"]])

    def check_that_the_next_run_has_it(self, lands):
        self.start(orphan())
        result = self.lab.call(
            meddle.apply_with_request, "PUT", "parent_provider_uuid", fail, lands
        )
        self.assertEqual(1, result.status)
        self.assertIn("provider-retired", self.report("apply").codes("info"))

    def test_a_detach_that_fails(self):
        self.check_that_the_next_run_has_it(False)

    def test_a_detach_that_lands_after_the_timeout(self):
        self.check_that_the_next_run_has_it(True)


class OneAtATime(LabTest):
    def test_a_second_run_changes_nothing_while_the_first_holds_the_lock(self):
        self.start(s.broken(), lock_timeout=0.1)
        before, result = self.state(), self.lab.call(apply_while_locked)
        self.assertEqual((1, before), (result.status, self.state()))
        self.assertIn("another nova-mig", result.err)

    def test_sigterm_finishes_the_step_and_says_that_work_is_left(self):
        self.start(s.host())
        self.assertEqual(1, self.lab.call(interrupt, 1, signal.SIGTERM))
        state = self.state()
        self.assertEqual(set(state.mdevs), state.definitions)
        self.assertIn(len(state.mdevs), (1, 2, 3))


@depth.one_test_for_each(depth.sample(range(1, len(World(s.broken()).assess().steps) + 1), 1))
class Kills(LabTest):
    def check_the_next_run_finishes_after_a_kill_at_step(self, step):
        self.start(s.broken())
        self.assertEqual(-signal.SIGKILL, self.lab.call(interrupt, step, signal.SIGKILL))
        self.nova_mig("apply")
        state = self.state()
        self.assertEqual(
            ({CLASS_1G: 1, CLASS_2G: 1, CLASS_3G: 1}, s.mdev_id(1), None),
            (state.free, state.on(VF0), state.of(VF4)),
        )
        self.assert_settled()
