"""What differs between cards with mdevs and cards under vendor-specific VFIO."""
