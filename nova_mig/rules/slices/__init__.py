"""The geometry of one card, whoever asks: where slices fit, and how they are written."""
