"""Which slices are wanted, and where they fit."""
