"""The steps that change a card itself: its mode, its VFs and its slices."""

import logging
import os
import shutil
import threading
from collections.abc import Callable

import tenacity

from nova_mig.conf.options import Options
from nova_mig.errors import NEEDS_RESET, Unavailable
from nova_mig.model.host import Host
from nova_mig.model.step import Action, SliceOn, Step
from nova_mig.systems.linux import runtime
from nova_mig.systems.nvidia import gpu_calls

LOG = logging.getLogger(__name__)
_RETRY_SECONDS, _PAUSE_SECONDS = 40, 2  # A card that is slow to fail holds up the rest.
_SLOW_SECONDS = 120  # sriov-manage rebinds the card, and must not be cut off while it is unbound.
_NVIDIA_FOLDER = "/usr/lib/nvidia"


def take(host: Host, step: Step, options: Options, stop: threading.Event) -> None:
    """Each call first looks at the card again, so another program can have come first."""
    gpu = next(gpu for gpu in host.gpus if gpu.address == step.vf)
    if step.rebuilds:
        runtime.half_made(gpu.address).touch()
    if isinstance(step.target, SliceOn) and step.action in (Action.CREATE, Action.DESTROY):
        change = gpu_calls.add_slice if step.action is Action.CREATE else gpu_calls.remove_slice
        change(gpu, step.target.place, options.gpu_timeout)
    elif step.action is Action.ENABLE_MIG:
        _retried(lambda: gpu_calls.enable_mig(gpu, _SLOW_SECONDS), stop)
    elif step.action is Action.ENABLE_VFS:
        program = sriov_manage(options)
        _retried(lambda: gpu_calls.enable_vfs(gpu, program, _SLOW_SECONDS), stop)
    else:
        raise NotImplementedError(step.action)


def sriov_manage(options: Options) -> str:
    search = os.pathsep.join([*os.get_exec_path(), _NVIDIA_FOLDER])
    if not (program := shutil.which(options.sriov_manage, path=search)):
        raise Unavailable(f"{options.sriov_manage} is not found. Set sriov_manage")
    return os.path.abspath(program)


def _retried(call: Callable[[], None], stop: threading.Event) -> None:
    """Both fail while another client has NVML open, as NVIDIA's daemons do when they start."""

    def may_pass(error: BaseException) -> bool:
        return isinstance(error, Unavailable) and NEEDS_RESET not in str(error)

    def announce(attempt: tenacity.RetryCallState) -> None:
        LOG.info("    trying again: %s", attempt.outcome and attempt.outcome.exception())

    tenacity.Retrying(
        retry=tenacity.retry_if_exception(may_pass),
        stop=tenacity.stop_after_delay(_RETRY_SECONDS) | tenacity.stop_when_event_set(stop),
        wait=tenacity.wait_fixed(_PAUSE_SECONDS),
        before_sleep=announce,
        reraise=True,
    )(call)
