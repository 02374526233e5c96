"""Our options as a value, from the files and the environment that oslo.config reads."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from oslo_config import cfg

from nova_mig.conf import items, mending
from nova_mig.conf.mending import LAYOUT_GROUP, TYPE_GROUP, Sections
from nova_mig.errors import BadInput
from nova_mig.model.address import PciAddress
from nova_mig.model.host import MAX_CARDS
from nova_mig.model.labels import Labels
from nova_mig.model.layout import ClassRule, Declared
from nova_mig.rules.slices import notation

DEFAULT_FILE = "/etc/nova-mig/nova-mig.conf"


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
    placement_release: int | None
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
    restore_hardware: bool | None
    sriov_manage: str
    boot_wait: float
    publish: bool
    accept_layouts: bool
    accept_drains: bool
    wish_interval: float
    boot_timeout: float
    mig_parted_file: str | None
    mig_parted_config: str | None
    hold_down: float

    @property
    def slicing(self) -> bool:
        return bool(self.restore_hardware or self.layouts or self.mig_parted_file or self.keep_free)

    @property
    def accepts_wishes(self) -> bool:
        return self.accept_layouts and self.repairs

    @property
    def label_names(self) -> tuple[str, ...]:
        groups = self.type_labels.values()
        return tuple(sorted({name for each in groups for name in (*each.traits, *each.aggregates)}))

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


def _parsed(sections: Sections) -> cfg.ConfigOpts:
    """The files' values become oslo.config's defaults, which an OS_ variable then beats."""
    conf = cfg.ConfigOpts()
    conf([], default_config_files=[], default_config_dirs=[])
    for name, settings in {"default": {}, **sections}.items():
        group = None if name == "default" else name
        conf.register_opts(mending.options_of(name, settings), group)
        for key, setting in settings.items():
            if setting.text:  # An empty value stands for the default.
                # So a path has the file's own bytes, whatever the locale.
                conf.set_default(key, os.fsdecode(setting.text.encode()), group)
    for name, settings in {"default": {}, **sections}.items():
        group = None if name == "default" else name
        for key in (option.dest for option in mending.options_of(name, settings)):
            where = settings[key].where if key in settings else f"OS_{name}__{key}".upper()
            try:
                (conf[group] if group else conf)[key]
            except (ValueError, RecursionError, cfg.Error):
                # oslo.config would quote the value, and a URI may hold a password.
                raise BadInput(
                    f"{where}: {key}: oslo.config refuses it. Correct the value, or the OS_ "
                    "variable for it. A literal $ is written $$."
                ) from None
    return conf


def load(paths: Sequence[str], folders: Sequence[str] = ()) -> Options:
    paths = tuple(paths or filter(os.path.lexists, [DEFAULT_FILE]))
    paths += tuple(path for folder in folders for path in _in_folder(folder))
    sections = mending.read(paths)
    conf = _parsed(sections)
    layouts = {
        name: next(iter(settings.values())).where
        for name, settings in sections.items()
        if LAYOUT_GROUP.fullmatch(name)
    }
    listed = {name: held["vfs"].where for name, held in sections.items() if "vfs" in held}
    try:
        rules = tuple(map(items.class_rule, conf.class_rules))
        keep_free = notation.slices(conf.keep_free)
    except ValueError as error:  # The files have been checked.
        raise BadInput(f"an OS_DEFAULT__ variable: {error}. Correct it.") from None
    for name in ("accept_layouts", "accept_drains"):
        if conf[name] and not conf.publish:
            where = ", ".join(paths) or "an OS_DEFAULT__ variable"
            raise BadInput(f"{where}: {name} needs the reports. Add: publish = true")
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
            if (match := TYPE_GROUP.fullmatch(name))
        },
        "vf_types": _vf_types(conf, listed),
        "repairs": conf.mode.lower() == "repair",
        "class_rules": rules,
        "layouts": tuple(_layout(name, where, conf[name]) for name, where in layouts.items()),
        "keep_free": keep_free,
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
