"""libvirtd, and the mdevctl beside it."""
