"""Follows a page of the manual in the lab, and compares what each command prints.

A console block holds commands, and what they print, where "..." stands for any text. A block
whose caption is a path, or "Add to" and a path, is written there. These comments steer the run:

    .. lab: SCENARIO      Starts a new lab. It has a real systemd if "with systemd" follows.
    .. lab-run: SCRIPT    What the reader would not do, such as to wait for Nova.
    .. lab-wheels:        Builds the folder "wheels", which the lab cannot download.

With pages as arguments, this module writes the real output in place of any that differs.
"""

import contextlib
import doctest
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from nova_mig.lab.fixture import LabFixture
from tests.support import checkout, systemd
from tests.support.checkout import ROOT

SOURCE = ROOT / "doc/source"
_DIRECTIVE = re.compile(
    r"^( *)\.\. (lab[\w-]*|code-block)::?(.*)\n((?:\n*\1 +\S.*\n)*)", re.MULTILINE
)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_HOLD = re.compile(r"(?:(?<=[Hh]old[ -])|(?<=release )|^)[0-9a-f]{6}\b", re.MULTILINE)
_VARYING = (
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"\b[0-9a-f]{32}\b",
    r"\d{4}-\d\d-\d\d([ T][\d:.+]+)?( \d+(?= [A-Z]{4}))?",
    r"process\s+\d+",
    r"\d+\.\d+\.dev[\w.+]*",
    r"(?<=this is )[\d.]+|[\d.]+(?= at qemu)",
    r"\b(?<![\w:.])\d+\.\d+(?![\w.])",
)
# Only a slow read of the cloud prints these.
_PROGRESS = re.compile(
    r"^(Reading (Placement|Nova|the allocations on \S+)"
    r"|Read \d+ (servers|of \d+ trees one by one))\.\n",
    re.MULTILINE,
)
_SHELL = 'exec 2>&1 </dev/null; cd "$1"; export ROOT=$2 HOME=$1; set -a; . ./.env; eval "$3"'


def pages():
    found = (path for path in SOURCE.glob("*/*.rst") if ".. lab: " in path.read_text())
    return {path.stem.replace("-", "_"): path for path in sorted(found)}


def _steady(text):
    text = _HOLD.sub("X", _PROGRESS.sub("", text))
    for pattern in _VARYING:
        text = re.sub(pattern, "X", text)
    return text.strip()


def matches(shown, real):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(_steady(shown), _steady(real), flags)


class Reader(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.lab, self.commands, self.differences = Path(folder), None, 0, []
        self.holds = {}  # The real ID, by the one that the page shows.
        (self.folder / ".env").write_text("OS_CLOUD=lab OS_COMPUTE_API_VERSION=2.95\n")

    def shell(self, script):
        words = ("bash", "-c", _SHELL, "bash", str(self.folder), str(ROOT), script)
        return self.lab.run(*words, timeout=900)

    def start(self, words):
        self.close()
        self.lab = self.enter_context(LabFixture(ROOT / words.split()[0]))
        if words.endswith("with systemd"):
            self.lab.call(systemd.start)
            self.callback(self.lab.call, systemd.stop)
            while self.lab.run("systemctl", "is-active", "multi-user.target").returncode:
                time.sleep(0.2)

    def build_wheels(self):
        checkout.repository_in(self.folder / "nova-mig")
        command = [sys.executable, "-m", "pip", "wheel", "-q", "-w", "wheels", "./nova-mig[host]"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def command(self, match):
        self.commands += 1
        real = self.shell(_HOLD.sub(lambda shown: self.holds[shown[0]], match[1])).stdout
        self.holds.update(zip(_HOLD.findall(match[2]), _HOLD.findall(real), strict=False))
        for shown, own in self.holds.items():
            real = real.replace(own, shown)
        if matches(match[2], real):
            return match[0]
        self.differences.append(f"$ {match[1]}\n{real}")
        return f"$ {match[1]}\n" + "".join(f"{line.rstrip()}\n" for line in real.splitlines())

    def directive(self, match):
        """Returns it as it should be."""
        indent, name, words, body = match[1], match[2], match[3].strip(), textwrap.dedent(match[4])
        if name == "lab":
            self.start(words)
        elif name == "lab-wheels":
            self.build_wheels()
        elif name == "lab-run":
            done = self.shell(f"set -e\n{words}\n{body}")
            assert done.returncode == 0, f"{words} {body}: {done.stdout}"
        elif words == "console":
            followed = textwrap.indent(_COMMAND.sub(self.command, body), f"{indent}   ")
            return f"{indent}.. code-block:: console\n{followed}"
        elif file := re.match(r":caption: (Add to )?(\S+)\n\n", body):
            how = ">>" if file[1] else ">"
            done = self.shell(f"cat {how}{file[2]} <<'END'\n{body[file.end() :]}END")
            assert done.returncode == 0, done.stdout
        return match[0]


def follow(page):
    """Returns the reader, and the page with the real output."""
    with tempfile.TemporaryDirectory() as folder, Reader(folder) as reader:
        return reader, _DIRECTIVE.sub(reader.directive, page.read_text())


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]):
        reader, text = follow(page)
        page.write_text(text)
        print(f"{page}: {len(reader.differences)} of {reader.commands} outputs replaced")
