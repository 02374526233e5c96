"""oslo.config's INI syntax, with line numbers and with errors that quote nothing."""

import re
from dataclasses import dataclass
from typing import NoReturn

from oslo_config import iniparser

from nova_mig.errors import BadInput

MAX_MIB = 4
# A line of class_rules looks like an option too, but its value is a class.
_STANDS_ALONE = re.compile(r"\s+(\[[^]]+\]\s*([#;]|$)|\w+\s*=(?!\s*(CUSTOM_|VGPU)))")


@dataclass(frozen=True)
class Assignment:
    section: str
    key: str
    value: str
    line: int


class _Scanner(iniparser.BaseParser):
    def __init__(self, lines: list[str]) -> None:
        super().__init__()
        self.lines = lines
        self.section: str | None = None
        self.found: list[Assignment] = []
        self.last_line = 0

    def new_section(self, section: str) -> None:
        self.section = section

    def assignment(self, key: str, value: list[str]) -> None:
        # The parser calls this only after the value has ended, so look for where it began.
        start = next(
            number
            for number in range(self.last_line + 1, self.lineno + 1)
            if self.lines[number - 1].startswith(key)
        )
        self.last_line = start
        if self.section is None:
            self.lineno = start
            self.refuse("An option comes before any [section]")
        self.found.append(Assignment(self.section, key, "\n".join(value), start))

    def refuse(self, cause: str) -> NoReturn:
        raise iniparser.ParseError(cause, self.lineno, "")


class Broken(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def parse(lines: list[str]) -> list[Assignment]:
    scanner = _Scanner(lines)
    try:
        scanner.parse(lines)
    except iniparser.ParseError as error:
        # The exception's own text quotes the line, which may hold a password.
        raise Broken(error.lineno, error.msg) from None
    return scanner.found


def scan(path: str, text: str) -> list[Assignment]:
    """For our own files, in which stray spaces do not turn a section or option into a value."""
    lines = [line.strip() if _STANDS_ALONE.match(line) else line for line in text.split("\n")]
    try:
        return parse([re.sub(r"^(\[[^]]*\])\s*[#;].*", r"\1", line) for line in lines])
    except Broken as error:
        raise BadInput(f"{path}:{error.line}: {error}. Correct that line.") from None
