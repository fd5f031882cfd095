"""These modules store logs and metrics, which grow in append blobs."""
