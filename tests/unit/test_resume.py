"""The slow run's record, and the seed of CI's sample."""

import contextlib
import io
from pathlib import Path

import fixtures
import subunit
import testtools

from tests.support import product, resume


class Resume(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)

    def test_only_a_test_that_has_passed_is_noted_though_the_run_is_cut_short(self):
        stream = subunit.StreamResultToBytes(sent := io.BytesIO())
        for name, end in {"a": "success", "b": "fail", "c": "skip", "d": "inprogress"}.items():
            stream.status(name, "inprogress")
            stream.status(name, end)
        with contextlib.redirect_stdout(io.StringIO()):
            resume.follow(io.BytesIO(sent.getvalue()), self.folder / "record")
        self.assertEqual({"a"}, resume.passed_in(self.folder / "record"))

    def test_the_digest_follows_the_product_alone(self):
        self.patch(product, "ROOT", self.folder)
        (self.folder / "nova_mig/__pycache__").mkdir(parents=True)
        digests = []
        for name in ("nova_mig/a.py", "nova_mig/__pycache__/a.pyc", "README.rst", "nova_mig/b.py"):
            (self.folder / name).write_text("x")
            digests.append(product.digest("nova_mig"))
        self.assertEqual([True, True, True, False], [each == digests[0] for each in digests])
