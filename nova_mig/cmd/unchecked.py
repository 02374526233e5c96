"""Every command ends by saying what it could not see."""

import logging
import sys
from collections.abc import Sequence

from nova_mig.errors import Exit, Refused
from nova_mig.model.host import Unchecked

LOG = logging.getLogger(__name__)


def report_unchecked(entries: Sequence[Unchecked]) -> bool:
    sys.stdout.flush()
    for entry in entries:
        LOG.error("nova-mig: could not check %s: %s", entry.subject, entry.reason)
    return bool(entries)


def exit_status(unchecked: Sequence[Unchecked], *, errors: bool = False) -> Exit:
    """Says what could not be seen. That outweighs errors, which may be among it."""
    if report_unchecked(unchecked):
        return Exit.FAILED
    return Exit.ERRORS_REMAIN if errors else Exit.DONE


def fleet_status(failures: Sequence[Exception], unchecked: Sequence[Unchecked] = ()) -> Exit:
    """Ends each of the admin's commands that writes."""
    sys.stdout.flush()
    for error in failures:
        LOG.error("nova-mig: %s", error)
    if report_unchecked(unchecked) or not all(isinstance(error, Refused) for error in failures):
        return Exit.FAILED
    return Exit.ERRORS_REMAIN if failures else Exit.DONE
