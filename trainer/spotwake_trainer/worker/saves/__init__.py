"""These modules restore a checkpoint before an attempt, and store its saves and outputs."""
