"""A command that runs inside the lab while the test goes on."""

import subprocess

_started = []


def start(*words):
    _started.append(
        subprocess.Popen(words, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
    )


def outcome():
    """What it said on stderr, and its exit status."""
    process = _started.pop()
    return process.communicate(timeout=150)[1], process.returncode


def kill():
    _started[-1].kill()
    outcome()
