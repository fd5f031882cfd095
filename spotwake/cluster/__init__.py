"""The AKS cluster as an operator sees it."""
