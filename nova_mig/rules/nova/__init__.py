"""What each release of Nova makes of its files, and whether it runs with them."""
