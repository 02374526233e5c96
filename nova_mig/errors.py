"""Failures that end a command with one line and an exit status."""

import enum

# It comes from a child process as text, and tells that another try is of no use.
NEEDS_RESET = "MIG mode waits for a reset of the card"


class Exit(enum.IntEnum):
    DONE = 0
    FAILED = 1  # Or something could not be checked.
    BAD_INPUT = 2
    ERRORS_REMAIN = 3  # Or the request was refused.


class Error(Exception):
    """The message names the cause and the fix, and holds no secret."""

    status = Exit.FAILED


class Unavailable(Error):
    """An outside system did not answer, or said no."""


class NvmlFailure(Unavailable):
    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


class BadInput(Error):
    """A flag or a file is wrong."""

    status = Exit.BAD_INPUT


class Refused(Error):
    """Going on would be unsafe."""

    status = Exit.ERRORS_REMAIN


class StalePlan(Error):
    """The host changed under a plan, which must now be made again."""
