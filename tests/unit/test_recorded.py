"""A change to the rules changes no report by accident."""

import testtools

from tests.support import depth, recorded


class Recorded(testtools.TestCase):
    def test_the_reports_are_as_recorded(self):
        seeds = recorded.SEEDS[: depth.size(quick=80, usual=400, slow=400)]
        self.assertEqual(
            "\n".join(recorded.PATH.read_text().splitlines()[: len(seeds)]),
            "\n".join(map(recorded.line, seeds)),
            "If that is meant, run python -m tests.support.recorded, and review its diff.",
        )
