"""Writing for a terminal or a pipe. Names from outside never become markup or control codes."""

import sys
import textwrap

from rich.console import Console
from rich.text import Text

from nova_mig.output.escape import printable

MAX_WIDTH = 100


def console() -> Console:
    """rich leaves out colour in a pipe and under NO_COLOR."""
    out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not sys.stdout.isatty():
        out.width = 80
    return out


def text(value: str, style: str = "") -> Text:
    return Text(printable(value), style=style)


def paragraph(out: Console, value: str, indent: str = "", style: str = "") -> None:
    """Wraps between words only, so that an address or a UUID can be copied whole."""
    lines = textwrap.wrap(
        printable(value),
        max(40, min(out.width, MAX_WIDTH)),
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_long_words=False,
        break_on_hyphens=False,
    )
    out.print(Text("\n".join(lines), style=style))


def table(
    out: Console,
    header: list[str],
    rows: list[list[Text]],
    *,
    numbers: bool = False,
    names: int = 1,
) -> None:
    """No cell is ever cut or folded, so that grep and awk work on the rows."""
    lines = [[Text(name, style="bold") for name in header], *rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        for index, (cell, width) in enumerate(zip(line, widths, strict=True)):
            cell.align("right" if numbers and index >= names else "left", width)
        joined = Text("  " if numbers else " ").join(line)
        joined.rstrip()
        out.print(joined)


def verbatim(out: Console, lines: str) -> None:
    """For text that is to be copied, and so must not be wrapped."""
    for line in lines.split("\n"):
        out.print(text(line), soft_wrap=True)
