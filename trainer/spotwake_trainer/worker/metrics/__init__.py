"""Collecting the metrics that a command reports or writes for TensorBoard."""
