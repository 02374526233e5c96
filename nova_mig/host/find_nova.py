"""Finds nova-compute's files, its release, and what it was started with."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from nova_mig.conf.options import Options
from nova_mig.errors import BadInput
from nova_mig.host import nova_start
from nova_mig.host.state import StateStore
from nova_mig.model.nova import GpuSettings, NovaCompute, Remembered
from nova_mig.systems.linux.root import OURS, Root
from nova_mig.systems.nova import authorities, deployments, nova_compute, nova_conf, provider_config
from nova_mig.systems.nova.authorities import Authorities
from nova_mig.systems.nova.deployments import Deployment
from nova_mig.systems.nova.nova_compute import Process
from nova_mig.systems.nova.nova_conf import ParsedNovaConf
from nova_mig.systems.nova.nova_files import Arguments
from nova_mig.systems.storage import clock

_FLAGS = "--nova-config-file, or with nova_config_files in nova-mig.conf"


@dataclass(frozen=True)
class LocatedNova:
    nova: NovaCompute
    conf: ParsedNovaConf
    place: Deployment
    authorities: Authorities
    notes: nova_start.Notes
    libvirt_uri: str = field(repr=False)


def find(options: Options) -> LocatedNova:
    running, named = _distinct(nova_compute.running()), options.nova_arguments
    if named:
        own = _own(running, named)
        place = replace(own, name="a flag or an option", arguments=named, root=OURS, copies=True)
        conf = _read(place)
    else:
        own, conf = _choose(running)
        place = own
    if not conf.files and (own.process or not options.new_host):
        raise BadInput(
            "/etc/nova/nova.conf: not found, nor any other file that nova-compute looks for. "
            f"Name its configuration with {_FLAGS}."
        )
    upcoming = conf  # What it would read at its next start.
    if source := _read_source(place):
        upcoming = source if source.changed_at > conf.changed_at else conf
        changed_at = max(conf.changed_at, source.changed_at)
        conf = replace(conf, watched=conf.watched + source.watched, changed_at=changed_at)
    wall = clock.read()
    last = Remembered() if own.process else StateStore(options.state_dir).nova()
    nova = NovaCompute(
        files=upcoming.files,
        config=upcoming.config,
        detected_release=own.release,
        configured_release=options.nova_release,
        started_at=None,
        started_with=None,
        clock_advanced_at=wall.advanced_at,
        provider_files=provider_config.in_folder(upcoming.provider_folder, own.root),
        remembered_release=last.release,
    )
    notes = nova_start.Notes(wall, own.process)
    if own.process:
        started_at, known = wall.earliest(own.process.since_boot), nova_start.on_record(own.process)
        notes = replace(notes, started_with=None if known else _started_with(own, started_at))
        nova = replace(
            nova,
            started_at=started_at,
            started_with=known or notes.started_with,
            starting=nova_start.is_starting(own.process, options.nova_start_wait),
        )
    uri = options.libvirt_uri or deployments.libvirt_uri(conf.libvirt_uri, own, conf.files)
    trusted = authorities.find(options.placement_cafile, conf.cafile, own, last.certificates)
    return LocatedNova(nova, conf, place, trusted, notes, uri)


def _read_source(place: Deployment) -> ParsedNovaConf | None:
    source = deployments.source_of(place)
    return _read(source) if source else None


def _read(place: Deployment) -> ParsedNovaConf:
    return nova_conf.read(place.arguments, place.environment, place.root, not place.copies)


def _distinct(processes: list[Process]) -> list[Deployment]:
    """The oldest of those that share their arguments and their root."""
    places: dict[object, Deployment] = {}
    for process in processes:
        with contextlib.suppress(OSError):  # It has just ended.
            root = os.stat(process.root.path("/"))
            key = (process.arguments, root.st_dev, root.st_ino)
            places.setdefault(key, deployments.of(process))
    return list(places.values())


def _own(running: list[Deployment], named: Arguments) -> Deployment:
    """The nova-compute that named files belong to, which gives the release and the environment."""

    def serves_ironic(place: Deployment) -> bool:
        with contextlib.suppress(BadInput):
            return not _read(place).uses_libvirt
        return False

    given = [place for place in running if place.arguments == named]
    if found := given or [place for place in running if not serves_ironic(place)]:
        return found[0]
    host = Root.of_host()
    known = list(deployments.known(host))
    same = (p for p in known if any((f, host.path(path)) in named for f, path in p.arguments))
    return next(same, known[-1])


def _for_libvirt(places: Iterable[Deployment]) -> list[tuple[Deployment, ParsedNovaConf]]:
    return [(place, conf) for place in places if (conf := _read(place)).uses_libvirt]


def _choose(running: list[Deployment]) -> tuple[Deployment, ParsedNovaConf]:
    """A nova-compute for Ironic may run beside ours, and an earlier install may have left files."""
    read = _for_libvirt(running) or _for_libvirt(deployments.known(Root.of_host()))
    if not read:
        raise BadInput(
            f"the only nova-compute to be found does not use libvirt. Name the files with {_FLAGS}."
        )
    real = [(place, conf) for place, conf in read if conf.files] or read[-1:]

    def gist(conf: ParsedNovaConf) -> object:
        return conf.mapping, conf.libvirt_uri, getattr(conf.auth, "auth_url", None)

    if any(gist(conf) != gist(real[0][1]) for _, conf in real):
        each = " and ".join(f"{', '.join(conf.files)} ({place.name})" for place, conf in real)
        raise BadInput(f"{each} disagree. Name nova-compute's own files with {_FLAGS}.")
    return real[0]


def _started_with(own: Deployment, started_at: float) -> GpuSettings | None:
    """From its own files, since any that were named need not be the ones that it read."""
    try:
        conf, source = _read(own), _read_source(own)
    except BadInput:
        return None
    has_read = conf.files and nova_start.has_read(own, started_at, conf, source)
    return conf.config if has_read else None
