"""A VF's files under vendor-specific VFIO, which has no mdevs."""

import errno
from collections.abc import Callable, Iterator

from nova_mig.lab.driver import Driver
from nova_mig.lab.filesystem import Attribute, Entry
from nova_mig.lab.gpu import Card, Vgpu
from nova_mig.model.address import PciAddress


def files(driver: Driver, card: Card, vf: PciAddress, home: str) -> Iterator[Entry]:
    def shown(text: Callable[[Vgpu | None], object]) -> Callable[[], bytes]:
        def show() -> bytes:
            with driver.lock:
                driver.enter(card)
                return f"{text(driver.machine.vgpus.get(vf))}\n".encode()

        return show

    def creatable(vgpu: Vgpu | None) -> str:
        kinds = (kind for kind in card.product.types if card.available(vf, kind))
        return "\n".join(["ID    : vGPU Name", *(f"{k.id[7:]:6}: {k.name}" for k in kinds)])

    def store(text: str) -> None:
        if not text.isdecimal():
            raise OSError(errno.EINVAL, "not a number")
        with driver.lock:
            driver.enter(card)
            vgpu = driver.machine.vgpus.get(vf)
            if bool(int(text)) == bool(vgpu) or (vgpu and vgpu.open):
                raise OSError(errno.EPERM, "nothing is replaced, and a guest keeps its vGPU")
            if vgpu:
                driver.machine.remove(vgpu)
            else:
                driver.machine.create(vf, f"nvidia-{int(text)}", vf)

    if "no-vfio-dev" not in card.quirks:  # From Linux 6.1, a device that VFIO knows has this.
        yield f"{home}/vfio-dev", None
    yield f"{home}/nvidia/creatable_vgpu_types", Attribute(shown(creatable))
    yield f"{home}/nvidia/current_vgpu_type", Attribute(shown(_type_number), store)
    yield f"{home}/nvidia/gpu_instance_id", Attribute(shown(_slice_id))


def _type_number(vgpu: Vgpu | None) -> str:
    return vgpu.type.id.removeprefix("nvidia-") if vgpu else "0"


def _slice_id(vgpu: Vgpu | None) -> int:
    if vgpu and vgpu.type.profile_id is None:  # The source does not say which error it is.
        raise OSError(errno.EINVAL, "a time-sliced vGPU has no valid one")
    if vgpu is None or vgpu.instance_id is None:
        raise OSError(errno.ENXIO, "no vGPU on a slice")
    return vgpu.instance_id
