"""Notes each step of the wall clock. Files bear its time, and processes the time since boot."""

import contextlib
import os
import time
from pathlib import Path

from nova_mig.model.clock import Clock, Setting
from nova_mig.systems.storage import stored

_STEP_SECONDS = 1  # NTP's slewing moves both clocks alike, so only a step parts them.
_MOST_SETTINGS = 1000


def since_boot() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def start_ticks(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])


def after_ticks(ticks: int) -> float:
    """The seconds since boot, rounded up: or a start would seem older than the edit before it."""
    return (ticks + 1) / os.sysconf("SC_CLK_TCK")


def read() -> Clock:
    moment = since_boot()
    now = Setting(moment, time.time() - moment)
    settings = stored.CLOCK.recall().settings or _at_boot()
    if settings and abs(settings[-1].offset - now.offset) < _STEP_SECONDS:
        return Clock((*settings[:-1], Setting(settings[-1].noticed_at, now.offset)))
    return Clock((*settings[-_MOST_SETTINGS:], now))


def remember(clock: Clock) -> None:
    """Writes only when a step has been noticed."""
    known = stored.CLOCK.recall().settings
    if not known or known[-1].noticed_at < clock.settings[-1].noticed_at:
        stored.CLOCK.remember(clock)


def _at_boot() -> tuple[Setting, ...]:
    """For the time before our first run: PID 1 mounts /proc at once, and that bears the time."""
    with contextlib.suppress(OSError):
        return (Setting(0, os.stat("/proc/1/root/proc").st_ctime - after_ticks(start_ticks(1))),)
    return ()
