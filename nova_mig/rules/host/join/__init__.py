"""The four accounts side by side: what is busy, what is ours, and who gets each slice."""
