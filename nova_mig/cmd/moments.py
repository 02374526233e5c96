"""Times as people give them to --since and --until."""

from datetime import datetime, timedelta, timezone

from nova_mig.errors import BadInput

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse(flag: str, when: str) -> datetime:
    number, unit = when.strip()[:-1], when.strip()[-1:].lower()
    try:
        if number.isdecimal() and unit in _UNITS:
            return datetime.now(timezone.utc) - timedelta(**{_UNITS[unit]: int(number)})
        # Before Python 3.11, fromisoformat does not know the Z.
        moment = datetime.fromisoformat(when.strip().upper().replace("Z", "+00:00"))
        return moment.astimezone(timezone.utc)
    except (ValueError, OverflowError):
        raise BadInput(
            f"{flag} {when[:40]!r} is no time. Write it like 2h, 7d, 2026-03-01 or "
            "'2026-03-01 14:30'."
        ) from None
