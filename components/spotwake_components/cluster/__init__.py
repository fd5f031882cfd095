"""These modules create an AKS cluster, or look up one that someone else owns."""
