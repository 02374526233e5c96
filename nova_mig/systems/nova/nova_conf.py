"""nova.conf, read by oslo.config as nova-compute reads it."""

import contextlib
import logging
import math
import os
import socket
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from keystoneauth1 import exceptions as auth_errors
from keystoneauth1 import loading
from oslo_config import cfg

from nova_mig.errors import BadInput
from nova_mig.model.nova import DEFAULT_CLASS, DEFAULT_REFRESH, GpuSettings, Mistake, TypeGroup
from nova_mig.model.pci import DeviceSpec, Pci
from nova_mig.systems.formats.files import in_memory
from nova_mig.systems.linux.root import OURS, Root
from nova_mig.systems.nova import device_spec, nova_files, nova_sources, pci_alias, provider_config
from nova_mig.systems.nova.nova_files import Arguments, File
from nova_mig.systems.nova.nova_sources import MAPPING_KEYS, first_lines

DEFAULT_URI = "qemu:///system"
_OF_DEVICES = ("devices", "mdev_", "pci")  # Their values may take several lines.
_OLD_SPECS = (("pci", "passthrough_whitelist"), ("default", "pci_passthrough_whitelist"))
_SPECS = (("pci", "device_spec"), *_OLD_SPECS)
_ALIASES = (("pci", "alias"), ("default", "pci_alias"))
_ALIAS = cfg.MultiStrOpt(
    "alias", default=[], deprecated_name="pci_alias", deprecated_group="DEFAULT"
)
_FILTERS, _PCI_FILTER = ("filter_scheduler", "enabled_filters"), "PciPassthroughFilter"
_PROVIDER_FOLDER = cfg.StrOpt("provider_config_location", default=provider_config.DEFAULT_FOLDER)
# Nova's deprecation notices are for Nova's log.
logging.getLogger("oslo_config").addHandler(logging.NullHandler())
logging.getLogger("oslo_config").propagate = False


@dataclass(frozen=True)
class ParsedNovaConf:
    files: tuple[str, ...]
    watched: tuple[str, ...]  # With the folders in which a new file would count.
    changed_at: float
    config: GpuSettings
    uses_libvirt: bool
    libvirt_uri: str = field(repr=False)
    state_path: str
    provider_folder: str  # In nova-compute's own file system.
    reserved_mib: int
    ram_ratio: float | None
    cafile: str | None  # As it is written.
    options: cfg.ConfigOpts = field(repr=False)
    auth: Any = field(repr=False)
    no_credentials: str | None  # Why there are none.

    @property
    def mapping(self) -> object:
        """What two copies must share to mean the same for the GPUs, wherever their lines are."""
        return self.config.groups, self.config.pci, self.config.refresh


class _Rejected(Exception):
    def __init__(self, mistake: Mistake) -> None:
        super().__init__()
        self.mistake = mistake


def read(
    arguments: Arguments,
    environment: Mapping[str, str],
    root: Root = OURS,
    command_line: bool = False,
) -> ParsedNovaConf:
    """Takes nova-compute's own arguments, environment and file system. It may find no file."""
    paths, folders = nova_files.locate(arguments, environment, root, command_line)
    changed_at = nova_files.changed_at([*paths, *folders])  # First, so that no edit is missed.
    with _overrides(environment):
        reader = _Reader([nova_files.load(path) for path in paths], environment)
        auth, no_credentials = reader.credentials(root)
        driver = reader.get("DEFAULT", cfg.StrOpt("compute_driver")) or "libvirt"
        return ParsedNovaConf(
            files=tuple(paths),
            watched=(*paths, *folders),
            changed_at=changed_at,
            uses_libvirt="libvirt" in driver.lower(),
            libvirt_uri=reader.get("libvirt", cfg.StrOpt("connection_uri")) or DEFAULT_URI,
            state_path=root.path(reader.get("DEFAULT", cfg.StrOpt("state_path")) or "/"),
            provider_folder=reader.get("compute", _PROVIDER_FOLDER) or "",
            reserved_mib=reader.number(cfg.IntOpt("reserved_host_memory_mb", min=0), 512),
            ram_ratio=reader.number(cfg.FloatOpt("ram_allocation_ratio", min=0), None) or None,
            cafile=reader.cafile,
            options=reader.conf,
            auth=auth,
            no_credentials=no_credentials,
            config=reader.config(),  # Last, since it takes the mistakes in all the others.
        )


@contextlib.contextmanager
def _overrides(environment: Mapping[str, str]) -> Iterator[None]:
    """oslo.config takes OS_GROUP__OPTION from os.environ."""

    def replace(new: Mapping[str, str]) -> None:
        for name in {*os.environ, *new}:
            if name.startswith("OS_") and "__" in name:
                if name in new:
                    os.environ[name] = new[name]
                else:
                    os.environ.pop(name, None)

    ours = dict(os.environ)
    replace(environment)
    try:
        yield
    finally:
        replace(ours)


def _parsed(loaded: list[File]) -> cfg.ConfigOpts:
    """oslo.config reads only from paths, so it gets the mended texts as files in memory."""
    conf = cfg.ConfigOpts()
    with contextlib.ExitStack() as stack:
        paths = [stack.enter_context(in_memory(file.text)) for file in loaded]
        arguments = [f"--config-file={path}" for path in paths]
        try:
            conf(arguments, default_config_files=[], default_config_dirs=[])
        except (cfg.Error, OSError, ValueError, RecursionError) as error:
            raise BadInput(
                f"{', '.join(file.path for file in loaded)}: oslo.config stops with "
                f"{type(error).__name__}. Check config_dir and config_source in [DEFAULT]."
            ) from None
    return conf


class _Reader:
    def __init__(self, loaded: list[File], environment: Mapping[str, str]) -> None:
        self.conf, self._loaded, self._environment = _parsed(loaded), loaded, environment
        self._mistakes = [mistake for file in loaded for mistake in file.mistakes]
        self.cafile: str | None = None
        self._written = [(file.path, item) for file in loaded for item in file.assignments]
        # Any value can refer to one of these as $name.
        defaults = {
            "host": socket.gethostname(),
            "my_ip": "127.0.0.1",
            "pybasedir": "/var/lib/nova",
            "state_path": "$pybasedir",
        }
        written = {item.key for _, item in self._written if item.section.upper() == "DEFAULT"}
        groups = {"compute", "devices", "filter_scheduler", "libvirt", "pci", "placement"}
        typed = {"reserved_host_memory_mb", "ram_allocation_ratio"}
        for name in {*defaults, *filter(str.isidentifier, written)} - {*self.conf} - groups - typed:
            if not name.startswith("_"):
                self.conf.register_opt(cfg.StrOpt(name, default=defaults.get(name)))

    def _where(self, group: str, name: str) -> str:
        for path, item in reversed(self._written):
            if (item.section.lower(), item.key.replace("-", "_")) == (group.lower(), name):
                return f"{path}:{item.line}"
        return self._loaded[0].path if self._loaded else "nova.conf"

    def _value(self, group: str, name: str) -> Any:
        try:
            value = (self.conf if group == "DEFAULT" else self.conf[group])[name]
        except (cfg.Error, ValueError, RecursionError):
            # oslo.config's text would quote the value, or the rest of a password after a $.
            cause = f"oslo.config rejects the value of [{group}] {name}"
            fix = "Correct it. A comment needs a line of its own, and each literal $ is written $$."
            raise _Rejected(Mistake(self._where(group, name), cause, fix)) from None
        items = value if isinstance(value, list) else [value]
        if not group.startswith(_OF_DEVICES) and any("\n" in str(item) for item in items):
            # It has swallowed the line below, which may be a password that an error would quote.
            self.conf.set_override(name, None, None if group == "DEFAULT" else group)
            cause = f"The indented line below [{group}] {name} becomes a part of its value"
            raise _Rejected(Mistake(self._where(group, name), cause, "Remove the space before it."))
        return value

    def _strictly(self, group: str, option: cfg.Opt) -> Any:
        if group != "DEFAULT":
            self.conf.register_opt(option, group=group)
        elif option.dest not in self.conf:
            self.conf.register_opt(option)
        return self._value(group, option.dest)

    def get(self, group: str, option: cfg.Opt) -> Any:
        try:
            return self._strictly(group, option)
        except _Rejected as rejected:
            self._mistakes.append(rejected.mistake)
            return option.default

    def number(self, option: cfg.Opt, default: Any) -> Any:
        value = self.get("DEFAULT", option)
        return default if value is None or not math.isfinite(value) else value

    def config(self) -> GpuSettings:
        enabled = cfg.ListOpt(MAPPING_KEYS[0], default=[], deprecated_name=MAPPING_KEYS[1])
        groups = tuple(map(self._group, first_lines(self.get("devices", enabled))))
        refresh = cfg.IntOpt(
            "resource_provider_association_refresh", default=DEFAULT_REFRESH, min=0
        )
        return GpuSettings(
            groups=groups,
            sources=tuple(nova_sources.find(self._loaded, self._environment)),
            virtual_parents=tuple(
                address
                for group in groups
                for address in group.addresses
                if ":" not in address
                and os.path.exists(f"/sys/devices/virtual/{address.replace('_', '/')}")
            ),
            refresh=self.get("compute", refresh) or 0,
            pci=self._pci(),
            post_copy=bool(self.get("libvirt", cfg.BoolOpt("live_migration_permit_post_copy"))),
            mistakes=tuple(self._mistakes),
        )

    def _group(self, kind: str) -> TypeGroup:
        values, rejected = [], []
        for option in (
            cfg.ListOpt("device_addresses", default=[], deprecated_group=f"vgpu_{kind}"),
            cfg.StrOpt(
                "mdev_class",
                default=DEFAULT_CLASS,
                regex=r"^(VGPU|CUSTOM_[A-Z0-9_]+)$",
                max_length=255,
            ),
            cfg.IntOpt("max_instances", min=1),
        ):
            try:
                values.append(self._strictly(f"mdev_{kind}", option))
            except _Rejected:  # Whether Nova minds depends on its release.
                values.append(option.default)
                rejected.append(option.name)
        addresses, resource_class, cap = values
        return TypeGroup(kind, first_lines(addresses), resource_class, cap, tuple(rejected))

    def _entries(self, keys: Collection[tuple[str, str]], name: str) -> Iterator[tuple[str, str]]:
        """Each place at which one of these options has that field, with its value."""
        for path, item in self._written:
            if (item.section.lower(), item.key) in keys:
                yield from ((f"{path}:{item.line}", v) for v in device_spec.field(item.value, name))

    def _pci(self) -> Pci:
        in_placement = bool(self.get("filter_scheduler", cfg.BoolOpt("pci_in_placement")))
        places = defaultdict(list)
        for path, item in self._written:
            if (item.section.lower(), item.key) in _ALIASES:
                places[item.value].append(f"{path}:{item.line}")
        lines = [
            (text, (places[text] or [self._where("pci", "alias")]).pop(0))
            for text in self.get("pci", _ALIAS)
        ]
        aliases, faults = pci_alias.parse(lines, in_placement=in_placement)
        named = [(name, where) for text, where in lines for name in device_spec.field(text, "name")]
        firsts = dict(reversed(named))
        filters = self._filters()
        return Pci(
            specs=tuple(self._device_specs()),
            reported=bool(self.get("pci", cfg.BoolOpt("report_in_placement"))),
            by_devname=tuple(where for where, _ in self._entries(_SPECS, "devname")),
            repeated_aliases=tuple(at for name, at in named if in_placement and firsts[name] != at),
            aliases=tuple(aliases),
            alias_faults=tuple(faults),
            in_placement=in_placement,
            lacks_filter=self._where(*_FILTERS) if filters and _PCI_FILTER not in filters else "",
        )

    def _filters(self) -> list[str]:
        """nova-compute never reads them, so nothing in them is its mistake."""
        group, name = _FILTERS
        self.conf.register_opt(cfg.ListOpt(name, default=[]), group=group)
        try:
            return list(self.conf[group][name])
        except (cfg.Error, ValueError, RecursionError):
            return []

    def _device_specs(self) -> Iterator[DeviceSpec]:
        old = [
            cfg.DeprecatedOpt(key, group.replace("default", "DEFAULT")) for group, key in _OLD_SPECS
        ]
        places = {
            item.value: (f"{path}:{item.line}", item.key)
            for path, item in self._written
            if (item.section.lower(), item.key) in _SPECS
        }
        for text in self.get(
            "pci", cfg.MultiStrOpt("device_spec", default=[], deprecated_opts=old)
        ):
            where, key = places.get(text, (self._where("pci", "device_spec"), "device_spec"))
            try:
                yield from device_spec.parse(text, where, key != "device_spec")
            except ValueError as error:
                mended = device_spec.mended(text)
                fix = f"Write: {key} = {mended}" if mended else 'Write it like {"address": "..."}.'
                self._mistakes.append(Mistake(where, f"Nova rejects this {key}: {error}", fix))

    def credentials(self, root: Root) -> tuple[Any, str | None]:
        """Those for Placement, or else why there are none."""
        try:
            return self._auth(root), None
        except _Rejected as rejected:
            self._mistakes.append(rejected.mistake)
            return None, f"Nova's credentials cannot be used. Correct {rejected.mistake.where}."

    def _auth(self, root: Root) -> Any:
        adapter = loading.get_adapter_conf_options(include_deprecated=False)
        cfg.set_defaults(adapter, valid_interfaces=["internal", "public"], service_type="placement")
        self.conf.register_opts(adapter, group="placement")
        for name in ("version", "min_version", "max_version"):  # Nova ignores these.
            self.conf.set_override(name, None, group="placement")
        common = [*loading.get_session_conf_options(), *loading.get_auth_common_conf_options()]
        self.conf.register_opts(common, group="placement")
        # Fixed now, while the environment is Nova's.
        values = {name: self._value("placement", name) for name in self.conf["placement"]}
        self.cafile = values["cafile"] or None
        for name, value in values.items():
            if isinstance(value, str) and value:
                there = root.path(value) if name in ("certfile", "keyfile") else value
                self.conf.set_override(name, there.replace("$", "$$"), group="placement")
        group = values["auth_section"] or "placement"
        self.conf.register_opts(loading.get_auth_common_conf_options(), group=group)
        if not (plugin := self._value(group, "auth_type")):
            return None
        try:
            for option in loading.get_auth_plugin_conf_options(plugin):
                self._strictly(group, option)
            return loading.load_auth_from_conf_options(self.conf, "placement")
        except auth_errors.AuthPluginException as error:
            cause = (
                "names no known plugin"
                if isinstance(error, auth_errors.NoMatchingPlugin)
                else f"cannot be used ({error})"
            )
            where = self._where(group, "auth_type")
            fix = "Correct Nova's credentials."
            raise _Rejected(Mistake(where, f"[{group}] auth_type {cause}", fix)) from None
