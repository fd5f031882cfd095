"""The AKS cluster: a new one, or one that someone else owns."""
