"""When the running nova-compute started, and with which settings. It cannot be asked."""

from dataclasses import replace

from nova_mig.model.clock import Waiting
from nova_mig.model.host import Host
from nova_mig.model.nova import DEFAULT_REFRESH
from nova_mig.rules.nova import trust
from nova_mig.systems.formats import stored
from nova_mig.systems.linux import clock
from nova_mig.systems.nova import start_record
from nova_mig.systems.nova.deployments import Place
from nova_mig.systems.nova.nova_compute import Process
from nova_mig.systems.nova.nova_conf import NovaConf

_COPY_SECONDS = 60  # From a container's start to the end of its copying.


def is_starting(process: Process, seconds: float) -> bool:
    """Whether it is within that long of its start, or of the end of its wait for nova-conductor."""
    now, began = clock.since_boot(), process.since_boot
    if not process.has_libvirt:
        stored.WAITING.remember(Waiting(process.identity, now))
    elif (waiting := stored.WAITING.recall()).process == process.identity:
        began = waiting.seen_at
    return seconds > 0 and now - began < seconds


def has_read(place: Place, started_at: float, own: NovaConf, source: NovaConf | None) -> bool:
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


def remember_if_confirmed(process: Process | None, host: Host) -> None:
    """Our own fences and pins will change the evidence, so the conclusion is kept."""
    if process and host.nova.started_with is None and not trust.weigh(host).doubt:
        config = host.nova.config
        # Placement shows nothing of the refresh interval that Nova started with.
        refresh = config.refresh and max(config.refresh, DEFAULT_REFRESH)
        start_record.remember(process.identity, replace(config, refresh=refresh))
