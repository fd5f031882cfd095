"""These modules serve the real TensorBoard from metrics in memory, for `spotwake tensorboard`."""
