"""These modules deal with the node and the pod: eviction notices, the GPU and Kubernetes.

They use only the standard library, since they run before the worker's libraries are installed.
"""
