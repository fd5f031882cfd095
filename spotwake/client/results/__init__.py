"""These modules fetch a run's files and metrics, and add up its time and cost."""
