"""Seeded lives of a cloud. Each is judged at every write, after every step, and at its end."""

import testtools

from tests.life import machine
from tests.life.fleet import life
from tests.support import depth

HARD_STATES = (
    "a cold move is judged",
    "a live move is judged",
    "a move without mdevs",
    "another destination is tried",
    "a hold is promised",
    "a server leaves a vacated host",
    "two moves at once",
    "a host or a card is emptied",
    "a host is enabled again",
    "room is published",
    "a hold for a project",
    "a hold has served and ended",
    "a limit is set",
    "two commands at once",
    "a clock that is an hour off",
    "a rerun finds VERIFY_RESIZE",
    "answer lost: a move",
    "cell away: a list",
)
EXPECTED = {
    *(f"event {name}" for name in life.WEIGHTS),
    *(f"state {name}" for name in HARD_STATES),
    *(f"card {name}" for name in ("MIG", "time-sliced", "t4", "vfio")),
}
STEPS = depth.size(quick=4000, usual=4000, slow=25_000)


@depth.one_test_for_each(range(depth.size(quick=1, usual=1, slow=4)))
class Lives(testtools.TestCase):
    def check_seed(self, seed):
        reached = life.live(STEPS, seed)
        while EXPECTED - set(+reached) and reached["steps"] < 4 * STEPS:
            life.live(reached["steps"] + 1, seed, reached)
        machine.keep_table(reached, f"cloud-{seed}")
        self.assertEqual(set(), EXPECTED - set(+reached), machine.table(reached))
