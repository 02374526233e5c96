"""Rules about one host: from what was observed to its findings and steps."""
