"""`spotwake tensorboard`: the real TensorBoard, on metrics that are held in memory."""
