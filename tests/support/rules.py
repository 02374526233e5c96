"""A base for tests that build a small host and compare findings or steps."""

import testtools

from nova_mig.model.finding import Severity
from nova_mig.model.goals import Goals, LabelGoals, Overdue
from nova_mig.model.step import Action
from nova_mig.rules.host.assessment import Assessment, assess
from tests.support.world import World


def assessed(given):
    if isinstance(given, Assessment):
        return given
    return (given if isinstance(given, World) else World(given)).assess()


def label_steps(host, listed=None, given_up=()):
    goals = Goals(labels=LabelGoals(listed or {}, True), overdue=Overdue(frozenset(given_up)))
    return [step for step in assess(host, goals).steps if step.action is Action.LABEL]


class RuleTest(testtools.TestCase):
    def assert_findings(self, given, *expected):
        """Compares all errors and warnings, each as (code, subject), and returns them."""
        found = [f for f in assessed(given).findings if f.severity is not Severity.INFO]
        self.assertEqual(sorted(expected), sorted((f.code, f.subject) for f in found))
        return found

    def finding(self, given, code):
        found = [finding for finding in assessed(given).findings if finding.code == code]
        self.assertEqual(1, len(found), assessed(given).findings)
        return found[0]

    def assert_steps(self, given, *expected):
        steps = assessed(given).steps
        self.assertEqual(list(expected), [(step.action.value, step.subject) for step in steps])
        return steps
