"""Back-off, and the log of findings."""

import logging
from dataclasses import replace

import fixtures

from nova_mig.agent.findings_log import FindingsLog
from nova_mig.agent.timers import Backoff, Stopwatches
from nova_mig.model.host import Unchecked
from nova_mig.rules.host.assessment import assess
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.world import World


class Clocks(RuleTest):
    def setUp(self):
        super().setUp()
        self.clock = self.useFixture(fixtures.MockPatch("time.monotonic", return_value=0)).mock

    def test_a_backoff_doubles_up_to_its_limit(self):
        backoff = Backoff()
        for seconds in (1, 2, 4, 8, 10, 10):
            backoff.fail(10)
            self.assertAlmostEqual(seconds, backoff.left, delta=seconds / 5)

    def test_a_gap_starts_the_clock_again(self):
        lasting, answers = Stopwatches(), []
        for self.clock.return_value, present in ((0, "ab"), (5, "a"), (10, "ab"), (20, "b")):
            answers.append(lasting.overdue(present, 10))
        self.assertEqual([set(), set(), {"a"}, {"b"}], answers)


class Findings(RuleTest):
    def test_what_cannot_be_seen_has_not_cleared(self):
        log = self.useFixture(fixtures.FakeLogger("nova_mig.agent", level=logging.INFO))
        world, journal = World(s.broken()), FindingsLog()
        blind = replace(world.observe(), tree=None, unchecked=(Unchecked("Placement", "down"),))
        sick = World(s.host(gpus=[s.gpu(fault="hang")])).assess()
        for result in (world.assess(), assess(blind), sick, world.assess()):
            journal.note(result)
        self.assertEqual(1, log.output.count("Found mdev-stale"))
        self.assertNotIn("Cleared mdev-stale", log.output)
        self.assertIn("Cleared gpu-unreadable", log.output)
        world.apply()
        journal.note(world.assess())
        self.assertIn("Cleared mdev-stale", log.output)
