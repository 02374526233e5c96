"""The lab as a test fixture."""

import atexit
import contextlib
import functools
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import fixtures
import yaml

from nova_mig.errors import Error
from nova_mig.lab import calls, launch, sandbox, scenario, warm

T = TypeVar("T")


class LabError(Exception):
    """The lab did not start, or a function failed inside it."""


_check_requirements = functools.cache(sandbox.check_requirements)


@functools.cache
def _warm_servers() -> Path:
    """One set serves all the labs of this process."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(warm.servers())


class LabFixture(fixtures.Fixture):
    """Keeps one lab up. The scenario is a file, or the same document as a mapping."""

    def __init__(self, scenario: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        super().__init__()
        self._scenario = scenario

    def _setUp(self) -> None:
        try:
            _check_requirements()
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            self.addCleanup(self._log.close)
            warm.wake(_warm_servers(), "calls")
            self._lab = launch.start(
                self._load(),
                calls.COMMAND,
                _warm_servers(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
            )
        except Error as error:
            raise LabError(f"nova-mig-lab: {error}") from None
        self.addCleanup(self._stop)
        self.call(os.getpid)

    def _load(self) -> scenario.Scenario:
        if not isinstance(self._scenario, Mapping):
            return scenario.load(os.fspath(self._scenario))
        path = Path(self.useFixture(fixtures.TempDir()).path, "scenario.yaml")
        path.write_text(yaml.safe_dump(dict(self._scenario)))
        return scenario.load(str(path))

    def _stop(self) -> None:
        try:
            self._lab.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self._lab.kill()
            self._lab.communicate()

    def call(self, function: Callable[..., T], *args: object) -> T:
        """Calls an importable function inside the lab. Arguments and result must pickle."""
        assert self._lab.stdin and self._lab.stdout
        try:
            self._lab.stdin.write(pickle.dumps(sys.path) + pickle.dumps((function, args)))
            self._lab.stdin.flush()
            failure, result = pickle.load(self._lab.stdout)
        except (BrokenPipeError, EOFError):
            self._log.seek(0)
            raise LabError(self._log.read().decode(errors="replace")) from None
        if failure:
            raise LabError(failure)
        return result  # type: ignore[no-any-return]

    def run(self, *command: str, timeout: float = 120) -> subprocess.CompletedProcess[str]:
        """Runs a command inside the lab, and returns its status and output."""
        run = functools.partial(subprocess.run, capture_output=True, text=True, timeout=timeout)
        return self.call(run, command)
