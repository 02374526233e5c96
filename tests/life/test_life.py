"""Seeded lives of a host. Each is judged after every write, every run, and at its end."""

import testtools

from tests.life import machine
from tests.support import depth

EVENTS = (
    *("agent", "apply", "audit", "boot", "clean", "drain", "layout", "plan", "status", "undrain"),
    *("build", "claim", "delete", "migrate", "start", "stop"),
    *("agent_restart", "nova_restart", "nova_update", "reboot", "settle", "wait"),
    *("align", "declare", "label", "remap", "retype", "set_options", "unlabel", "wish"),
    *("damage", "fail", "garble", "kill", "meddle", "recover", "sicken", "heal"),
)
HARD_STATES = (
    "a full card at a reboot",
    "a drain with a claim",
    "a boot under a drain",
    "a boot without Placement",
    "a change of slices beside a label",
    "a server that waits for its slice",
    "a server on a card with a new address",
    "advice that was followed",
    "a damaged file on a card without mdevs",
    "a run beside another service's provider",
    "a run with a full disk",
    "a sick card with a server",
    "a card that only an Xid calls sick",
    "a harmless Xid",
    "a failed precondition",
)
KINDS = ("MIG", "time-sliced", "T4", "VFIO")


EXPECTED = {
    *(f"event {name}" for name in EVENTS),
    *(f"state {name}" for name in HARD_STATES),
    *(f"card {name}" for name in KINDS),
    *(f"Nova {release}" for release in (25, 29, 34)),
}
STEPS = depth.size(quick=5000, usual=5000, slow=25_000)


def live_until_all_is_reached(seed):
    """Another Hypothesis draws other lives from a seed, which may take longer to get there."""
    reached = machine.live(STEPS, seed)
    while EXPECTED - set(+reached) and reached["steps"] < 4 * STEPS:
        machine.live(reached["steps"] + 1, seed, reached)
    return reached


@depth.one_test_for_each(range(depth.size(quick=1, usual=1, slow=8)))
class Lives(testtools.TestCase):
    def check_seed(self, seed):
        try:
            reached = live_until_all_is_reached(seed)
        except machine.Failure as failure:
            self.fail(failure.report())
        machine.keep_table(reached, seed)
        self.assertEqual(set(), EXPECTED - set(+reached), machine.table(reached))
