"""The steps that change a card itself: its mode, its VFs and its slices."""

import logging
import threading
from collections.abc import Callable

import tenacity

from nova_mig.conf.options import Options
from nova_mig.errors import NEEDS_RESET, Unavailable
from nova_mig.host.host_systems import HostSystems
from nova_mig.model.host import Host
from nova_mig.model.step import Action, SliceOn, Step
from nova_mig.systems.linux.timer import Timer

LOG = logging.getLogger(__name__)
_RETRY_SECONDS, _PAUSE_SECONDS = 40, 2  # A card that is slow to fail holds up the rest.
_SLOW_SECONDS = 120  # sriov-manage rebinds the card, and must not be cut off while it is unbound.


def take(
    systems: HostSystems, host: Host, step: Step, options: Options, stop: threading.Event
) -> None:
    """Each call first looks at the card again, so another program can have come first."""
    gpu = next(gpu for gpu in host.gpus if gpu.address == step.vf)
    if step.rebuilds:
        systems.half_made(gpu.address).touch()
    if isinstance(step.target, SliceOn) and step.action in (Action.CREATE, Action.DESTROY):
        change = systems.add_slice if step.action is Action.CREATE else systems.remove_slice
        change(gpu, step.target.place, options.gpu_timeout)
    elif step.action is Action.ENABLE_MIG:
        _retried(lambda: systems.enable_mig(gpu, _SLOW_SECONDS), systems.timer, stop)
    elif step.action is Action.ENABLE_VFS:
        program = systems.sriov_manage(options.sriov_manage)
        _retried(lambda: systems.enable_vfs(gpu, program, _SLOW_SECONDS), systems.timer, stop)
    else:
        raise NotImplementedError(step.action)


def _retried(call: Callable[[], None], timer: Timer, stop: threading.Event) -> None:
    """Both fail while another client has NVML open, as NVIDIA's daemons do when they start."""

    def may_pass(error: BaseException) -> bool:
        return isinstance(error, Unavailable) and NEEDS_RESET not in str(error)

    def announce(attempt: tenacity.RetryCallState) -> None:
        LOG.info("    trying again: %s", attempt.outcome and attempt.outcome.exception())

    def is_over(attempt: tenacity.RetryCallState) -> bool:
        return stop.is_set() or timer.monotonic() >= give_up

    def pause(seconds: float) -> None:
        timer.wait(stop, seconds)

    give_up = timer.monotonic() + _RETRY_SECONDS
    tenacity.Retrying(
        sleep=pause,
        retry=tenacity.retry_if_exception(may_pass),
        stop=is_over,
        wait=tenacity.wait_fixed(_PAUSE_SECONDS),
        before_sleep=announce,
        reraise=True,
    )(call)
