"""These modules collect the metrics that a command reports or writes for TensorBoard."""
