"""When the running nova-compute started, and with which settings. It cannot be asked."""

from dataclasses import dataclass, replace

from nova_mig.model.clock import Clock, Waiting
from nova_mig.model.host import Host
from nova_mig.model.nova import DEFAULT_REFRESH, GpuSettings, StartRecord
from nova_mig.rules.nova import trust
from nova_mig.systems.nova.deployments import Deployment
from nova_mig.systems.nova.nova_compute import Process
from nova_mig.systems.nova.nova_conf import ParsedNovaConf
from nova_mig.systems.storage import clock, stored

_COPY_SECONDS = 60  # From a container's start to the end of its copying.


@dataclass(frozen=True)
class Notes:
    """What a look has learned that a later one could not."""

    clock: Clock
    process: Process | None = None
    started_with: GpuSettings | None = None  # If it was not on record.


def is_starting(process: Process, seconds: float) -> bool:
    """Whether it is within that long of its start, or of the end of its wait for nova-conductor."""
    waiting = stored.WAITING.recall()
    has_waited = process.has_libvirt and waiting.process == process.identity
    began = waiting.seen_at if has_waited else process.since_boot
    return seconds > 0 and clock.since_boot() - began < seconds


def on_record(process: Process) -> GpuSettings | None:
    record = stored.START_RECORD.recall()
    return record.config if record.process == process.identity else None


def has_read(
    place: Deployment, started_at: float, own: ParsedNovaConf, source: ParsedNovaConf | None
) -> bool:
    """Whether nova-compute read its own files as they now are. Takes the host's copy of them."""
    if own.changed_at <= started_at:
        return True
    if not place.copies_at_start:
        return False
    fresh = own.changed_at <= started_at + _COPY_SECONDS
    if source is None or source.changed_at > own.changed_at:
        return fresh
    # A copy that differs from an older source has been edited inside the container.
    return own.mapping == source.mapping and (fresh or source.changed_at <= started_at)


def keep_notes(notes: Notes, host: Host | None) -> None:
    """Each is replaced whole, and is true whoever writes it. So an audit needs no lock for them."""
    clock.remember(notes.clock)
    if notes.process is None:
        return
    if not notes.process.has_libvirt:
        stored.WAITING.remember(Waiting(notes.process.identity, clock.since_boot()))
    if config := notes.started_with or (host and _confirmed(host)):
        stored.START_RECORD.remember(StartRecord(notes.process.identity, config))


def _confirmed(host: Host) -> GpuSettings | None:
    """By Placement. Our own fences and pins will change the evidence, so the conclusion is kept."""
    if host.nova.started_with is not None or trust.weigh(host).doubt:
        return None
    config = host.nova.config
    # Placement shows nothing of the refresh interval that Nova started with.
    return replace(config, refresh=config.refresh and max(config.refresh, DEFAULT_REFRESH))
