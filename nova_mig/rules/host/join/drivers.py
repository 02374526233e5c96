"""Which guest drivers a host's driver supports, by NVIDIA's release notes."""

import re

# The first number of each branch's Linux drivers, with its vGPU release.
RELEASES = {450: 11, 460: 12, 470: 13, 510: 14, 525: 15, 535: 16, 550: 17, 570: 18, 580: 19}
_LONG_TERM = (11, 13, 16, 19)
_WINDOWS_SPAN = 5  # A branch's drivers for Windows count on from its number.
_LATEST = max(RELEASES)


def major(version: str | None) -> int | None:
    match = re.fullmatch(r"(\d{3})(\.\d{1,4}){0,3}", version or "")
    return int(match[1]) if match else None


def _release(number: int) -> int | None:
    return next((v for first, v in RELEASES.items() if 0 <= number - first <= _WINDOWS_SPAN), None)


def supports(host_version: str | None, guest_version: str | None) -> bool | None:
    """None where that is not known, as between branches that are newer than this table."""
    ours, theirs = major(host_version), major(guest_version)
    if ours is None or theirs is None:
        return None
    if 0 <= theirs - ours <= _WINDOWS_SPAN:
        return True
    if theirs > ours:
        return False
    host, guest = _release(ours), _release(theirs)
    if host is None:
        return False if ours > _LATEST and theirs < _LATEST else None
    former_long_term = max((n for n in _LONG_TERM if n < host and host in _LONG_TERM), default=host)
    if guest is None:
        return False if host > min(RELEASES.values()) and theirs < min(RELEASES) else None
    return guest in (host, host - 1, former_long_term)
