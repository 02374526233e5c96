"""Files bear the wall clock's time, and that clock can be set."""

from pathlib import Path

import testtools

from nova_mig.model.clock import Clock, Setting, Waiting
from nova_mig.systems.storage import stored

DATA = Path(__file__).parents[1] / "data"
BOOT, HOUR = 1_800_000_000, 3600


class WallClock(testtools.TestCase):
    def test_a_step_forward_counts_only_for_a_start_after_it_was_noticed(self):
        clock = stored.CLOCK.load(DATA / "clock-1.json")
        self.assertEqual(
            (BOOT + 100, BOOT + HOUR + 600), (clock.earliest(100), clock.earliest(600))
        )
        self.assertEqual(BOOT + HOUR + 500, clock.advanced_at)

    def test_a_step_back_counts_for_every_start(self):
        clock = Clock((Setting(0, BOOT), Setting(500, BOOT - HOUR)))
        self.assertEqual((BOOT - HOUR + 100, None), (clock.earliest(100), clock.advanced_at))

    def test_with_no_note_from_before_the_start_the_later_ones_count(self):
        self.assertEqual(BOOT + 100, Clock((Setting(500, BOOT),)).earliest(100))

    def test_waiting_version_1(self):
        self.assertEqual(Waiting("4242:78660", 812.5), stored.WAITING.load(DATA / "waiting-1.json"))
