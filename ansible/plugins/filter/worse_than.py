"""The filter that compares two of nova-mig's reports."""

import json
from collections.abc import Callable


def _troubles(text: str) -> set[str]:
    if not text:
        return {"no report at all"}
    report = json.loads(text)
    errors = (found for found in report["findings"] if found["severity"] == "error")
    return {
        *(f"{found['code']} {found['subject']}" for found in errors),
        *(f"unchecked {entry['subject']}" for entry in report["unchecked"]),
    }


def worse_than(after: str, before: str) -> list[str]:
    """The errors, and the things not seen, that only the later report has."""
    return sorted(_troubles(after) - _troubles(before))


class FilterModule:
    def filters(self) -> dict[str, Callable[[str, str], list[str]]]:
        return {"worse_than": worse_than}
