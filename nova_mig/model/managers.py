"""The systemd units of other tools that make slices or vGPUs."""

SLICER = "nvidia-mig-manager.service"  # mig-parted's.
UNITS = (
    SLICER,
    "nvidia-mdev@*.service",  # From StackHPC's vgpu role.
    "systemd-mdev-workaround.service",  # From the Juju charm nova-compute-nvidia-vgpu.
)
VGPU_MANAGER = "nvidia-vgpu-mgr"
# The first hands the types to the driver and exits, so no process tells of it.
VGPU_UNITS = ("nvidia-vgpud.service", f"{VGPU_MANAGER}.service")
