"""A base for tests that run in the lab."""

import functools

import fixtures
import testtools

from nova_mig.lab.fixture import LabFixture
from tests.support import cli, inside

QUICK = {"settle_time": 0.2, "build_wait": 0, "nova_start_wait": 0}


class LabTest(testtools.TestCase):
    TIMEOUT = 600  # Only to end a hang. A busy machine takes three times as long as an idle one.

    def start(self, scenario, **options):
        self.useFixture(fixtures.Timeout(self.TIMEOUT, gentle=True))
        self.lab = self.useFixture(LabFixture(scenario))
        own = scenario.get("nova_mig_conf", "") if isinstance(scenario, dict) else ""
        self._usual = {**QUICK, "groups": own}
        self.set_options(**options)

    def set_options(self, **options):
        self.lab.call(functools.partial(inside.set_options, **{**self._usual, **options}))

    def state(self):
        return self.lab.call(inside.state)

    def nova_mig(self, *arguments, status=0):
        result = self.lab.call(cli.nova_mig, *arguments)
        self.assertEqual(status, result.status, result)
        return result

    def report(self, command, *arguments, status=0):
        return self.nova_mig(command, "--format", "json", *arguments, status=status)

    def control(self, *arguments):
        done = self.lab.run("nova-mig-lab", *arguments)
        self.assertEqual(0, done.returncode, done.stderr)

    def assert_settled(self):
        report = self.report("plan")
        self.assertEqual(([], set()), (report.json["steps"], report.codes("error")))
