"""The file that sets our options."""

import difflib
import glob
import os
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from oslo_config import cfg, types

from nova_mig.conf.opts import LAYOUT_OPTIONS, OPTIONS, TYPE_OPTIONS
from nova_mig.errors import BadInput
from nova_mig.model.address import PciAddress
from nova_mig.model.host import MAX_CARDS
from nova_mig.model.labels import OUR_PREFIX, Labels
from nova_mig.model.layout import ClassRule, Declared
from nova_mig.rules.layouts import notation
from nova_mig.systems.formats import files, ini

DEFAULT_FILE = "/etc/nova-mig/nova-mig.conf"
_COMMENT = re.compile(r"(^|\s)[#;].*", re.MULTILINE)
_TYPE_GROUP = re.compile(r"type_(nvidia-\d+)")
_LAYOUT_GROUP = re.compile(r"layout_[\w.-]+")
_CLASS = re.compile(r"VGPU|CUSTOM_(?:[A-Z0-9_]|\{profile\}){1,100}")
_TRAIT = re.compile(rf"(?!{OUR_PREFIX})CUSTOM_[A-Z0-9_]{{1,248}}")


@dataclass(frozen=True)
class Options:
    files: tuple[str, ...]
    nova_arguments: tuple[tuple[str, str], ...]
    exclude_addresses: tuple[PciAddress, ...]
    type_labels: dict[str, Labels]
    vf_types: dict[PciAddress, str]
    repairs: bool
    class_rules: tuple[ClassRule, ...]
    layouts: tuple[Declared, ...]
    keep_free: tuple[tuple[str, int], ...]
    new_host: bool  # It need not have a nova.conf.
    conf: cfg.ConfigOpts = field(repr=False, compare=False)  # For oslo.log.
    # The rest are the options of the same name.
    nova_release: int | None
    libvirt_uri: str | None = field(repr=False)
    placement_cafile: str | None
    settle_time: float
    build_wait: float
    nova_start_wait: float
    gpu_timeout: float
    libvirt_timeout: float
    placement_timeout: float
    lock_timeout: float
    state_dir: str
    interval: float
    agent_build_wait: float
    fence_unreadable_after: float
    report_unpublished_after: float
    label_providers: bool
    metrics_address: str
    metrics_port: int
    metrics_textfile: str | None
    restore_hardware: bool
    sriov_manage: str
    boot_wait: float
    boot_timeout: float
    mig_parted_file: str | None
    mig_parted_config: str | None
    hold_down: float

    @property
    def slicing(self) -> bool:
        return bool(self.restore_hardware or self.layouts or self.mig_parted_file or self.keep_free)

    def declared(self) -> tuple[Declared, ...]:
        """Read on demand, so that a bad mig-parted file cannot stop a boot or a repair."""
        if not self.mig_parted_file:
            return self.layouts
        from nova_mig.conf import mig_parted

        return (*self.layouts, *mig_parted.load(self.mig_parted_file, self.mig_parted_config))


def _in_folder(folder: str) -> list[str]:
    """As oslo.config takes them: *.conf, in the order of their names."""
    if not os.path.isdir(folder):
        raise BadInput(f"{folder}: no such directory. Check --config-dir.")
    return [os.path.join(folder, name) for name in sorted(glob.glob("*.conf", root_dir=folder))]


def load(paths: Sequence[str], folders: Sequence[str] = ()) -> Options:
    conf = cfg.ConfigOpts()
    conf.register_opts(OPTIONS)
    conf([], default_config_files=[], default_config_dirs=[], use_env=False)
    # oslo.config's own loading would pass over a misspelt option, and stop at a BOM.
    layouts: dict[str, str] = {}  # Where each group begins, in order.
    listed: dict[str, str] = {}  # Where each type's vfs are.
    paths = tuple(paths or filter(os.path.lexists, [DEFAULT_FILE]))
    paths += tuple(path for folder in folders for path in _in_folder(folder))
    for path in paths:
        text = files.read_text(path, ini.MAX_MIB)
        for assignment in ini.scan(path, text):
            _set(conf, f"{path}:{assignment.line}", assignment)
            if _LAYOUT_GROUP.fullmatch(section := assignment.section.strip().lower()):
                layouts.setdefault(section, f"{path}:{assignment.line}")
            elif assignment.key.lower() == "vfs":
                listed[section] = f"{path}:{assignment.line}"
    derived: dict[str, Any] = {
        "files": paths,
        "nova_arguments": (
            *(("--config-file", path) for path in conf.nova_config_files),
            *(("--config-dir", path) for path in conf.nova_config_dirs),
        ),
        "exclude_addresses": tuple(map(PciAddress, conf.exclude_addresses)),
        "type_labels": {
            match[1]: Labels(frozenset(conf[name].traits), frozenset(conf[name].aggregates))
            for name in conf
            if (match := _TYPE_GROUP.fullmatch(name))
        },
        "vf_types": _vf_types(conf, listed),
        "repairs": conf.mode.lower() == "repair",
        "class_rules": tuple(map(class_rule, conf.class_rules)),
        "layouts": tuple(_layout(name, where, conf[name]) for name, where in layouts.items()),
        "keep_free": notation.slices(conf.keep_free),
        "new_host": False,
        "conf": conf,
    }
    plain = {item.name: conf[item.name] for item in fields(Options) if item.name not in derived}
    return Options(**derived, **plain)


def _vf_types(conf: cfg.ConfigOpts, listed: dict[str, str]) -> dict[PciAddress, str]:
    found: dict[PciAddress, str] = {}
    for section, where in listed.items():
        kind = section.removeprefix("type_")
        for vf in map(PciAddress, conf[section].vfs):
            if found.setdefault(vf, kind) != kind:
                raise BadInput(f"{where}: {vf} is already listed for {found[vf]}. List it once.")
    if len({vf.first_on_bus for vf in found}) > MAX_CARDS:
        raise BadInput(f"{where}: more than the limit of {MAX_CARDS} cards. List this host's only.")
    return found


def _layout(name: str, where: str, group: Any) -> Declared:
    if not (group.gpus and group.slices):
        raise BadInput(f"{where}: [{name}] needs both gpus and slices. Add the other.")
    try:
        slices = notation.slices(group.slices)
    except ValueError as error:
        raise BadInput(f"{where}: [{name}] slices: {error}. Correct the value.") from None
    return Declared(f"[{name}]", slices, tuple(notation.address(g) or g for g in group.gpus))


def class_rule(text: str) -> ClassRule:
    pattern, _, name = (part.strip() for part in text.rpartition("="))
    model, _, profile = (part.strip() for part in pattern.partition("/"))
    if not (model and _CLASS.fullmatch(name)):
        raise ValueError(f"{text[:60]!r} is not a rule like *A100*40GB=CUSTOM_A100_{{profile}}")
    return ClassRule(model, profile or "*", name)


def register_logging(conf: cfg.ConfigOpts) -> list[cfg.Opt]:
    """Late, since only the agent needs oslo.log, and the commands merely share its file."""
    from oslo_log import _options

    found: list[cfg.Opt] = _options.list_opts()[0][1]
    conf.register_opts([option for option in found if option.dest not in conf])
    return found


def _known(conf: cfg.ConfigOpts, where: str, section: str, key: str) -> list[cfg.Opt]:
    if _TYPE_GROUP.fullmatch(section):
        conf.register_opts(TYPE_OPTIONS, group=section)
        return TYPE_OPTIONS
    if _LAYOUT_GROUP.fullmatch(section):
        conf.register_opts(LAYOUT_OPTIONS, group=section)
        return LAYOUT_OPTIONS
    if section != "default":
        number = re.search(r"nvidia.?(\d+)|type.?(\d+)", section)
        fix = "Use [DEFAULT], or one like [type_nvidia-474] or [layout_name]."
        if number:
            fix = f"Did you mean [type_nvidia-{number[1] or number[2]}]?"
        raise BadInput(f"{where}: unknown section [{section}]. {fix}")
    ours = any(option.dest == key for option in OPTIONS)
    return OPTIONS if ours else [*OPTIONS, *register_logging(conf)]


def _address(text: str) -> PciAddress:
    return notation.address(text) or PciAddress(text)


def _trait(text: str) -> str:
    if not _TRAIT.fullmatch(text):
        raise ValueError(
            f"{text[:40]!r} is not CUSTOM_ with capitals, digits and underscores after it, "
            f"outside {OUR_PREFIX}"
        )
    return text


_ITEMS: dict[str, Any] = {
    "exclude_addresses": _address,
    "vfs": _address,
    "traits": _trait,
    "aggregates": uuid.UUID,
}


_HOMES = {
    option.dest: home
    for home, options in (
        ("[DEFAULT]", OPTIONS),
        ("a group like [layout_name]", LAYOUT_OPTIONS),
        ("a group like [type_nvidia-474]", TYPE_OPTIONS),
    )
    for option in options
}


def _without_comments(key: str, value: str) -> str:
    """A semicolon begins a comment, unless only further items of the list follow it."""

    def is_item(word: str) -> bool:
        try:
            return bool(_ITEMS[key](word))
        except ValueError:
            return False

    def kept(comment: re.Match[str]) -> str:
        words = re.findall(r"[^\s,;]+", comment[0].partition("#")[0])
        lists_more = key in _ITEMS and comment[1] and words and all(map(is_item, words))
        # One on a line of its own is commented out.
        follows_an_item = comment.string[: comment.end(1)].rpartition("\n")[2].strip()
        return "".join(f",{word}" for word in words) if lists_more and follows_an_item else ""

    return _COMMENT.sub(kept, value).strip()


def _set(conf: cfg.ConfigOpts, where: str, assignment: ini.Assignment) -> None:
    section, key = assignment.section.strip().lower(), assignment.key.lower()
    known = {option.dest: option for option in _known(conf, where, section, key)}
    option, group = known.get(key), None if section == "default" else section
    if option is None:
        near = difflib.get_close_matches(key, known, n=1)
        fix = f"Did you mean {near[0]}?" if near else "nova-mig.conf.sample lists the options."
        fix = f"Move it to {_HOMES[key]}." if key in _HOMES else fix
        fix = "Did you mean vfs?" if key == "device_addresses" and "vfs" in known else fix
        raise BadInput(f"{where}: unknown option {assignment.key}. {fix}")
    try:
        text = _without_comments(key, assignment.value)
        value: Any = option.type(text) if text else None
        if value != value:
            raise ValueError("not a number")
        if value and isinstance(option.type, types.List):
            value = [str(_ITEMS.get(key, str)(item)) for item in value if item]
            if key in _ITEMS:  # A second line adds to the first. Losing one could do harm.
                value = list(dict.fromkeys([*(conf[group] if group else conf)[key], *value]))
            elif key == "keep_free":
                notation.slices(value)
            elif key == "class_rules":
                list(map(class_rule, value))
        conf.set_override(key, option.default if value is None else value, group)
        (conf[group] if group else conf)[key]
    except (ValueError, RecursionError, cfg.Error) as error:
        # After a $, oslo.config quotes the rest of the value, and a URI may hold a password.
        cause = "a literal $ is written $$" if isinstance(error, cfg.Error) else error
        raise BadInput(f"{where}: {key}: {cause}. Correct the value.") from None
