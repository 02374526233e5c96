"""NVIDIA's driver, through sysfs and NVML."""
