"""Cards' reports and admins' wishes, which pass through Placement."""
