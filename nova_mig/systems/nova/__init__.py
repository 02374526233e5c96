"""nova-compute: its files, its process and its deployment."""
