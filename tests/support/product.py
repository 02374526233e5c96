"""A digest of the product's code, which no change to the tests or the manual alters."""

import hashlib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def digest(*folders):
    whole = hashlib.sha256()
    for path in sorted(path for folder in folders for path in (ROOT / folder).rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            whole.update(bytes(path.relative_to(ROOT)) + b"\0" + path.read_bytes())
    return whole.hexdigest()[:12]
