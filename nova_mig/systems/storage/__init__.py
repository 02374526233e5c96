"""What nova-mig keeps in files from one run to the next."""
