"""These stand-ins decide what a pod can reach: policies, Services and the metadata service."""
