"""These modules hold what the controller has observed, as plain data for the policies."""
