"""Writing nova.conf's mapping, and previewing a change to it."""
