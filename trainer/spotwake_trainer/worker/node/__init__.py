"""The node and the pod. This runs before the worker's libraries are installed."""
