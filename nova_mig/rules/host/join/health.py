"""Whether a card is sick. The driver's present verdict beats the errors that it has logged."""

from nova_mig.model.gpu import Gpu
from nova_mig.model.health import GPU_IS_LOST, RESET_REQUIRED

_RESET, _REBOOT = "asks for a reset", "asks for a reboot of the host"
_ACTIONS = {1: _RESET, 2: _REBOOT, 4: _RESET, 6: _RESET, 7: _REBOOT}
_DRAIN_PEERS = 3
# Only faults of the hardware and its firmware. A program in a guest can cause most other Xids.
FENCING_XIDS = {
    48: "a double-bit memory error",
    64: "a failure to map out faulty memory",
    74: "an NVLink error",
    79: "a fall off the bus",
    95: "an uncontained memory error",
    119: "a timeout of its firmware",
    120: "an error of its firmware",
    140: "an unrecovered memory error",
}
_WARNING_XIDS = {63: "faulty memory that a reset maps out", 94: "a contained memory error"}


def _logged(gpu: Gpu, meanings: dict[int, str]) -> list[str]:
    return [f"Xid {xid} ({meanings[xid]})" for xid in gpu.xids if xid in meanings]


def is_lost(gpu: Gpu) -> bool:
    """NVML does not just fail to answer: it says that the card is at fault."""
    return gpu.nvml_error in (GPU_IS_LOST, RESET_REQUIRED)


def sickness(gpu: Gpu) -> str | None:
    """Why no new server may have it, in words that follow "the driver"."""
    action = gpu.hardware.health.recovery_action if gpu.hardware else None
    xids = " and ".join(_logged(gpu, FENCING_XIDS))
    verdict = _ACTIONS.get(action or 0)
    if is_lost(gpu):
        verdict = "has lost it" if gpu.nvml_error == GPU_IS_LOST else _RESET
    if verdict:
        return f"{verdict}, after {xids}" if xids else verdict
    return f"has logged {xids}" if xids and action is None else None


def needs_a_reboot(gpu: Gpu) -> bool:
    """Without VFs nothing in the log shows a reset, so an Xid stands until the next boot."""
    action = gpu.hardware.health.recovery_action if gpu.hardware else None
    if action is None:
        return gpu.nvml_error == GPU_IS_LOST or 79 in gpu.xids or gpu.sriov_vfs is None
    return _ACTIONS.get(action) == _REBOOT


def ailments(gpu: Gpu) -> list[str]:
    """What is worth a look, and harms no new server."""
    found = _logged(gpu, _WARNING_XIDS)
    if health := gpu.hardware.health if gpu.hardware else None:
        facts = {
            "peer-to-peer traffic that is to be drained": health.recovery_action == _DRAIN_PEERS,
            "faulty memory that waits for a reset": health.rows_pending,
            "faulty memory that could not be mapped out": health.rows_failed,
        }
        found += [words for words, holds in facts.items() if holds]
    return found
