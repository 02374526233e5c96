"""Nova's own arithmetic: the total that its next update gives each VF."""

from collections import Counter

from nova_mig.model.address import PciAddress
from nova_mig.model.host import Host
from nova_mig.model.nova import Mapping


def predict(host: Host, mapping: Mapping) -> dict[PciAddress, int]:
    """Under max_instances Nova follows libvirt's order, so then only the sums are certain."""
    totals: Counter[PciAddress] = Counter()
    counted: Counter[str] = Counter()
    parents = {vf.address: dict(vf.available) for g in host.gpus if g.has_mdevs for vf in g.vfs}
    for mdev in host.mdevs:  # Inactive definitions count too.
        if mdev.vf and mdev.vf in parents and mdev.type == mapping.type_of(mdev.vf):
            totals[mdev.vf] += 1
            counted[mdev.type] += 1
    for address, available in parents.items():
        kind = mapping.type_of(address)
        if kind is None or kind not in available:
            continue
        if kind in mapping.caps and counted[kind] + available[kind] > mapping.caps[kind]:
            totals[address] = 0  # Even where it holds an mdev.
        else:
            totals[address] += available[kind]
            counted[kind] += available[kind]
    return dict(totals)
