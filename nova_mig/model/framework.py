"""The two ways in which NVIDIA's driver gives out vGPUs. NVIDIA calls them frameworks."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Framework:
    """Rules ask what a framework can do. Few need to know which one it is."""

    name: str
    mapping_file: str  # It gives each VF its type.
    nova_sets_types: bool  # Nova makes a vGPU where it needs one. Otherwise only we do.
    provider_per_vf: bool  # And it follows what the VF can hold. Otherwise the card has one.


MDEV = Framework("mdevs", "nova.conf", nova_sets_types=True, provider_per_vf=True)
VFIO = Framework(
    "vendor-specific VFIO", "nova-mig.conf", nova_sets_types=False, provider_per_vf=False
)
