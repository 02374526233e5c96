"""Following a migration while Nova fails, or while the admin gives up."""

from types import SimpleNamespace

import fixtures
import testtools

from nova_mig.errors import Unavailable
from nova_mig.fleet import moves


class Following(testtools.TestCase):
    def follow(self, *statuses, meanwhile=lambda: None):
        """Nova gives these statuses in turn, and then no answer."""
        for name in ("POLL_SECONDS", "_OUTAGE_SECONDS"):
            self.useFixture(fixtures.MonkeyPatch(f"{moves.__name__}.{name}", 0))
        left = list(statuses)

        def migrations(**query):
            if not left:
                raise Unavailable("cannot reach Nova.")
            return [SimpleNamespace(uuid="m", status=left.pop(0))]

        compute = SimpleNamespace(migrations=migrations, last_failure=lambda server: "no room")
        try:
            moves.follow(compute, SimpleNamespace(uuid="m", server="s"), meanwhile)
        except Unavailable as error:
            return isinstance(error, moves.Unfinished), str(error)
        return False, "it ended well"

    def test_only_one_whose_end_was_not_seen_is_left_for_the_next_run(self):
        def stop():
            raise moves.Stopped("stopped by a signal.")

        for expected, words, (unfinished, said) in (
            (False, "ended as error: no room", self.follow("running", "error")),
            (True, "cannot reach Nova. Run this again", self.follow("running")),
            (True, "signal. Run this again", self.follow("running", meanwhile=stop)),
        ):
            self.assertEqual((expected, True), (unfinished, words in said), said)
