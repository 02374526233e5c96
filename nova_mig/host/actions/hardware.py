"""Brings back a card's MIG mode, VFs and slices, where the host's own units have not."""

import logging
import os
import shutil
import threading
import time
from collections.abc import Callable

from nova_mig.conf.options import Options
from nova_mig.errors import Unavailable
from nova_mig.model.gpu import Gpu
from nova_mig.model.last_seen import SeenCard
from nova_mig.rules.join import cards
from nova_mig.rules.join.cards import Card
from nova_mig.rules.plan import boot
from nova_mig.systems.linux import runtime
from nova_mig.systems.nvidia import gpu_calls
from nova_mig.systems.nvidia.gpu_child import NEEDS_RESET

LOG = logging.getLogger(__name__)
_RETRY_SECONDS, _PAUSE_SECONDS = 40, 2
_SLOW_SECONDS = 120  # sriov-manage rebinds the card, and must not be cut off while it is unbound.
_NVIDIA_FOLDER = "/usr/lib/nvidia"


def restore(card: Card, seen: SeenCard, options: Options, stop: threading.Event) -> None:
    assert card.gpu and card.hardware
    if card.hardware.name != seen.name:
        raise Unavailable(f"it is a {card.hardware.name}, and a {seen.name} was last seen there")
    if not seen.needs_vfs:
        return
    turn_on(card, options, stop, mig=seen.mig)
    _restore_slices(_reread(card.gpu, options), seen, options, stop)


def turn_on(card: Card, options: Options, stop: threading.Event, *, mig: bool = True) -> None:
    """MIG mode and VFs. Each call first looks at the card again, so it can come second."""
    assert card.gpu and card.hardware
    gpu = card.gpu
    if gpu.has_typeless_vfs:
        raise Unavailable(f"it {cards.TYPELESS}. {cards.typeless_fix(gpu.address)}".rstrip("."))
    if mig and not card.hardware.mig:
        LOG.info("Turning on MIG mode on %s.", gpu.address)
        _retried(lambda: gpu_calls.enable_mig(gpu, _SLOW_SECONDS), stop)
    if gpu.sriov_vfs == 0 and not stop.is_set():
        if card.hardware.slices:
            raise Unavailable("it has slices but no VFs, and enabling VFs would erase the slices")
        LOG.info("Enabling the VFs of %s.", gpu.address)
        program = sriov_manage(options)
        _retried(lambda: gpu_calls.enable_vfs(gpu, program, _SLOW_SECONDS), stop)


def sriov_manage(options: Options) -> str:
    search = os.pathsep.join([*os.get_exec_path(), _NVIDIA_FOLDER])
    if not (program := shutil.which(options.sriov_manage, path=search)):
        raise Unavailable(f"{options.sriov_manage} is not found. Set sriov_manage")
    return os.path.abspath(program)


def _retried(call: Callable[[], None], stop: threading.Event) -> None:
    """Both fail while another client has NVML open, as NVIDIA's daemons do when they start."""
    give_up = time.monotonic() + _RETRY_SECONDS  # A card that is slow to fail holds up the rest.
    while True:
        try:
            call()
            return
        except Unavailable as error:
            hopeless = NEEDS_RESET in str(error) or time.monotonic() > give_up
            if hopeless or stop.wait(_PAUSE_SECONDS):
                raise
            LOG.info("    trying again: %s", error)


def _reread(gpu: Gpu, options: Options) -> Gpu:
    (gpu,) = gpu_calls.read([gpu], [], options.gpu_timeout)
    if gpu.fault:
        raise Unavailable(gpu.fault)
    return gpu


def _restore_slices(gpu: Gpu, seen: SeenCard, options: Options, stop: threading.Event) -> None:
    assert gpu.hardware
    begun = runtime.half_made(gpu.address)
    for piece in boot.lacking_slices(gpu.hardware, seen, begun.exists()):
        if stop.is_set():
            return
        begun.touch()
        LOG.info("Creating the %s slice at %d on %s.", piece.profile, piece.start, gpu.address)
        gpu_calls.add_slice(gpu, piece, options.gpu_timeout)
    begun.unlink(missing_ok=True)
