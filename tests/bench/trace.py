"""Reads a CSV of seconds, profile and lifetime."""

import csv
import math

from nova_mig.errors import BadInput
from nova_mig.systems.formats import files
from tests.support.pools import PLAIN

HEADER = ["seconds", "profile", "lifetime"]
_LONGEST_SECONDS = 1e10


def _seconds(text, name):
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < _LONGEST_SECONDS:
        raise ValueError(f"{name} is {text[:40]!r}. Give a number of seconds from 0 up")
    return number


def _request(cells):
    if len(cells) != len(HEADER):
        raise ValueError(f"it has {len(cells)} fields. Give {','.join(HEADER)}")
    if cells[1] not in PLAIN:
        raise ValueError(f"{cells[1][:40]!r} is no profile. Give one of {', '.join(PLAIN)}")
    return _seconds(cells[0], "seconds"), cells[1], _seconds(cells[2], "lifetime")


def read(path):
    """In the order of their times. The header may be left out."""
    rows, requests = csv.reader(files.read_text(path, 16).splitlines()), []
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any(cells) and (requests or [cell.lower() for cell in cells] != HEADER):
                requests.append(_request(cells))
    except (ValueError, csv.Error) as error:
        raise BadInput(f"{path}:{rows.line_num}: {error}.") from None
    if not requests:
        raise BadInput(f"{path}: it has no request. Give rows of {','.join(HEADER)}.")
    return sorted(requests, key=lambda request: request[0])
