"""One pass over our own files before oslo.config reads them.

oslo.config would pass over a misspelt option, lose the first of two lines, and take a comment
for part of a value. It also cannot say on which line a bad value stands.
"""

import difflib
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from oslo_config import cfg, types

from nova_mig.conf import items
from nova_mig.conf.opts import LAYOUT_OPTIONS, OPTIONS, TYPE_OPTIONS
from nova_mig.errors import BadInput
from nova_mig.rules.slices import notation
from nova_mig.systems.formats import files, ini

TYPE_GROUP = re.compile(r"type_(nvidia-\d+)")
LAYOUT_GROUP = re.compile(r"layout_[\w.-]+")
_COMMENT = re.compile(r"(^|\s)[#;].*", re.MULTILINE)
# People mean a separator by it as often as a comment, and a wrong guess loses an item.
_AFTER_AN_ITEM = re.compile(r"^[^\S\n]*[^\s#;][^\n#;]*;", re.MULTILINE)
MAX_GROUPS = 256
# A further line adds to these lists, since losing an item could do harm.
_ADD_UP = ("exclude_addresses", "vfs", "traits", "aggregates")
_HOMES = {
    option.dest: home
    for home, options in (
        ("[DEFAULT]", OPTIONS),
        ("a group like [layout_name]", LAYOUT_OPTIONS),
        ("a group like [type_nvidia-474]", TYPE_OPTIONS),
    )
    for option in options
}


@dataclass(frozen=True)
class Setting:
    text: str
    where: str  # The file and the line.


Sections = dict[str, dict[str, Setting]]


def read(paths: Iterable[str]) -> Sections:
    """In the order of their first lines. Each value suits its option."""
    sections: Sections = {}
    for path in paths:
        for assignment in ini.scan(path, files.read_text(path, ini.MAX_MIB)):
            where, section = f"{path}:{assignment.line}", assignment.section.strip().lower()
            option = _option(where, section, assignment.key)
            settings = sections.setdefault(section, {})
            if len(sections) - ("default" in sections) > MAX_GROUPS:
                raise BadInput(
                    f"{where}: more than the limit of {MAX_GROUPS} groups. Keep only those that "
                    "can match this host."
                )
            try:
                text = _mended(option, assignment.value)
            except ValueError as error:
                raise BadInput(f"{where}: {option.dest}: {error}. Correct the value.") from None
            if option.dest in _ADD_UP and (earlier := settings.get(option.dest)):
                text = ",".join(filter(None, dict.fromkeys(f"{earlier.text},{text}".split(","))))
            settings[option.dest] = Setting(text, where)
    return sections


def logging_options() -> list[cfg.Opt]:
    """Late, since only the agent needs oslo.log, and the commands merely share its file."""
    from oslo_log import _options

    return list(_options.list_opts()[0][1])


def options_of(section: str, keys: Iterable[str]) -> list[cfg.Opt]:
    """Those that the section can have. There are none if it is not one of ours."""
    if TYPE_GROUP.fullmatch(section):
        return TYPE_OPTIONS
    if LAYOUT_GROUP.fullmatch(section):
        return LAYOUT_OPTIONS
    if section != "default":
        return []
    ours = {option.dest for option in OPTIONS}.issuperset(keys)
    return OPTIONS if ours else [*OPTIONS, *logging_options()]


def _option(where: str, section: str, written: str) -> cfg.Opt:
    key = written.lower()
    known = {option.dest: option for option in options_of(section, [key])}
    if not known:
        fix = "Use [DEFAULT], or one like [type_nvidia-474] or [layout_name]."
        if number := re.search(r"nvidia.?(\d+)|type.?(\d+)", section):
            fix = f"Did you mean [type_nvidia-{number[1] or number[2]}]?"
        raise BadInput(f"{where}: unknown section [{section}]. {fix}")
    if key not in known:
        near = difflib.get_close_matches(key, known, n=1)
        fix = f"Did you mean {near[0]}?" if near else "nova-mig.conf.sample lists the options."
        fix = f"Move it to {_HOMES[key]}." if key in _HOMES else fix
        fix = "Did you mean vfs?" if key == "device_addresses" and "vfs" in known else fix
        raise BadInput(f"{where}: unknown option {written}. {fix}")
    return known[key]


def _mended(option: cfg.Opt, written: str) -> str:
    lines = _without_comments(option, written).split("\n")
    text = "\n".join(line for line in lines if line.strip()).strip()
    if not isinstance(option.type, types.List):
        value = option.type(text) if text else None
        if isinstance(value, float) and math.isnan(value):
            raise ValueError("not a number")
        return text
    values = option.type(",".join(item for item in text.split(",") if item.strip()))
    if option.dest == "keep_free" and values:
        notation.slices(values)
    elif option.dest == "class_rules":
        list(map(items.class_rule, values))
    return ",".join(values)


def _without_comments(option: cfg.Opt, value: str) -> str:
    if isinstance(option.type, types.List) and _AFTER_AN_ITEM.search(value):
        raise ValueError("a ; follows an item. Use , between items, or # before a comment")
    return _COMMENT.sub("", value)
