"""These policies get a node ready before a worker needs it."""
