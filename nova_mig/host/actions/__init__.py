"""Each kind of step, as it is done to the real host."""
