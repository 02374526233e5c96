"""Keeps a card that has stopped answering from holding up each pass."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Gpu, NvmlInfo
from nova_mig.systems.nvidia import gpu_calls

LOG = logging.getLogger(__name__)


class Quarantine:
    """A sick card is asked only in the background, by one thread at a time, until it answers."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.usage = False
        self._wake = wake
        self._faults: dict[PciAddress, tuple[str, int | None]] = {}
        self._earlier: list[NvmlInfo] = []
        self._probe: threading.Thread | None = None

    def read(self, gpus: Sequence[Gpu], types: Sequence[str], seconds: float) -> list[Gpu]:
        faults = dict(self._faults)
        sick = [
            replace(gpu, fault=known[0], nvml_error=known[1])
            for gpu in gpus
            if (known := faults.get(gpu.address))
        ]
        if sick and not (self._probe and self._probe.is_alive()):
            self._probe = threading.Thread(target=self._ask, args=(sick, types, seconds))
            self._probe.daemon = True
            self._probe.start()
        well = [gpu for gpu in gpus if gpu.address not in faults]
        answers = gpu_calls.read(well, types, seconds, usage=self.usage, earlier=self._earlier)
        # A card that has no VFs yet does not show its types as it will later.
        self._earlier = [gpu.hardware for gpu in answers if gpu.hardware and gpu.vfs]
        self._faults.update({g.address: (g.fault, g.nvml_error) for g in answers if g.fault})
        return [*answers, *sick]

    def _ask(self, sick: list[Gpu], types: Sequence[str], seconds: float) -> None:
        try:
            # With all that a pass asks, or it would pass here and fail there, without end.
            cards = [replace(gpu, fault=None, nvml_error=None) for gpu in sick]
            answers = gpu_calls.read(cards, types, seconds, usage=self.usage)
        except OSError as error:
            LOG.error("Could not ask the unreadable cards again: %s.", error)
            return
        for gpu in answers:
            if not gpu.fault:
                del self._faults[gpu.address]
                self._wake()
            elif gpu.nvml_error:  # A card that hung may now be known to be lost.
                self._faults[gpu.address] = gpu.fault, gpu.nvml_error
