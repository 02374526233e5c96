"""Each task page of the manual, word for word in the lab."""

import fixtures
import testtools

from tests.support import depth, manual

PAGES = manual.pages()
_HEAVY = ("with systemd", "lab-wheels", "examples/cloud.yaml", "examples/pool.yaml", "vfio.yaml")
LIGHT = [name for name, page in PAGES.items() if not any(w in page.read_text() for w in _HEAVY)]


@depth.one_test_for_each(PAGES if depth.SLOW else depth.sample(LIGHT, 2))
class Manual(testtools.TestCase):
    def check_page(self, name):
        self.useFixture(fixtures.Timeout(1800, gentle=True))
        reader, _ = manual.follow(PAGES[name])
        self.assertGreater(reader.commands, 0)
        self.assertEqual("", "\n".join(reader.differences))

    def test_other_output_is_noticed(self):
        self.assertTrue(manual.matches("1 error\n...\nprocess 7\n", "1 error\nmore\nprocess 81\n"))
        self.assertFalse(manual.matches("1 error\n...\n", "2 errors\n"))
        self.assertFalse(manual.matches("0000:42:00.4", "0000:42:00.5"))
        self.assertFalse(manual.matches("", "nova-mig: no such file\n"))

    def test_the_progress_of_a_slow_read_is_no_difference(self):
        progress = "Reading Placement.\nRead 1 of 2 trees one by one.\nRead 0 servers.\n"
        self.assertTrue(manual.matches("CLASS\n", f"{progress}CLASS\n"))
        self.assertFalse(manual.matches("CLASS\n", "Reading Nova failed.\nCLASS\n"))
