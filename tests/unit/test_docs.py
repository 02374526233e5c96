"""The manual and the generated files follow the code."""

import re
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools

from nova_mig.rules.host.join import preconditions
from tests.support import cli

ROOT = Path(__file__).parents[2]


class Docs(testtools.TestCase):
    def test_one_entry_for_each_finding_code(self):
        source = "".join(path.read_text() for path in ROOT.glob("nova_mig/**/*.py"))
        codes = set(re.findall(r'(?:Finding|_finding)\(\s*"([\w-]+)"', source))
        codes.update(each.code for each in preconditions.ALL)
        page = (ROOT / "doc/source/reference/findings.rst").read_text()
        self.assertEqual(sorted(codes), sorted(re.findall(r"^([a-z0-9-]+)\n-+$", page, re.M)))

    def test_the_readme_shows_real_output(self):
        example = ROOT / "examples/bug-2008883.snapshot.json"
        real = cli.nova_mig("audit", "--snapshot", example).out.splitlines()
        shown = (ROOT / "README.rst").read_text().partition("$ nova-mig audit\n")[2]
        lines = [line[4:] for line in shown.partition("    $ ")[0].splitlines()]
        self.assertGreater(len(lines), 5)
        self.assertEqual([], [line for line in lines if line not in [*real, "..."]])

    def test_the_sample_configuration_is_current(self):
        folder = Path(self.useFixture(fixtures.TempDir()).path)
        sample = "etc/nova-mig/nova-mig.conf.sample"
        (folder / sample).parent.mkdir(parents=True)
        generator = Path(sys.executable).with_name("oslo-config-generator")
        settings = ROOT / "etc/nova-mig/config-generator.conf"
        subprocess.check_call([generator, f"--config-file={settings}"], cwd=folder)
        # oslo.log's part changes with its version.
        ours = (
            re.sub(r"(?s)# From oslo.log.*?\n\[", "", (f / sample).read_text())
            for f in (ROOT, folder)
        )
        self.assertEqual(*ours)
