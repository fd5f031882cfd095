"""The pod runs this package: the worker, the PyTorch helper and the built-in workloads."""
