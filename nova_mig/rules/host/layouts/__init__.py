"""Which slices are wanted on a host, and whether they may be made."""
