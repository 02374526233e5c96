"""Logs a finding when it appears and when it clears."""

import logging

from nova_mig.model.finding import Finding, Severity
from nova_mig.rules.host.assessment import Assessment
from nova_mig.rules.host.plan import overdue

LOG = logging.getLogger(__name__)
_LEVELS = {
    Severity.ERROR: logging.ERROR,
    Severity.WARNING: logging.WARNING,
    Severity.INFO: logging.INFO,
}


class FindingsLog:
    def __init__(self) -> None:
        self._open: dict[object, Finding] = {}
        self._unchecked: set[str] = set()
        self._failure: str | None = None

    def failure(self, message: str) -> bool:
        """A pass that came to nothing. True if that is news."""
        news, self._failure = message != self._failure, message
        if news:
            LOG.error("The pass failed: %s", message)
        return news

    def recovered(self) -> None:
        if self._failure:
            LOG.info("Passes succeed again.")
        self._failure = None

    def note(self, result: Assessment) -> None:
        for entry in result.unchecked:
            if entry.subject not in self._unchecked:
                LOG.error("Cannot check %s: %s", entry.subject, entry.reason)
        unchecked = {entry.subject for entry in result.unchecked}
        for subject in sorted(self._unchecked - unchecked):
            LOG.info("Can check %s again.", subject)
        self._unchecked = unchecked

        # Not the message, in which a measured figure may change with each pass.
        present = [((f.code, f.subject, f.severity, f.servers), f) for f in result.findings]
        for key, found in present:
            if key not in self._open:
                words = (found.code, found.subject, found.message, found.fix)
                LOG.log(_LEVELS[found.severity], "Found %s at %s: %s Fix: %s", *words)
        now: dict[object, Finding] = dict(present)
        for old_key, found in self._open.items():
            if old_key not in now and _hidden(result, found):
                now[old_key] = found
            elif old_key not in now:
                LOG.info("Cleared %s at %s.", found.code, found.subject)
        self._open = now


def _hidden(result: Assessment, found: Finding) -> bool:
    """What could not be looked at has not cleared."""
    if found.code in ("gpu-unreadable", "gpu-not-ready"):
        return found.subject in overdue.unreadable(result)
    blind = result.doubt is not None and not result.view.mapping.types
    involved = {found.subject, *(result.host.card_of(vf) for vf in found.vfs)}
    return bool(result.host.unchecked or blind or involved & overdue.unreadable(result))
