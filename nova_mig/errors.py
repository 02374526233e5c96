"""Failures that end a command with one line and an exit status."""

# It comes from a child process as text, and tells that another try is of no use.
NEEDS_RESET = "MIG mode waits for a reset of the card"


class Error(Exception):
    """The message names the cause and the fix, and holds no secret."""

    status = 1


class Unavailable(Error):
    """An outside system did not answer, or said no."""


class BadInput(Error):
    """A flag or a file is wrong."""

    status = 2


class Refused(Error):
    """Going on would be unsafe."""

    status = 3


class StalePlan(Error):
    """The host changed under a plan, which must now be made again."""
