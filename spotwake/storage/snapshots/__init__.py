"""These modules store folders in Blob Storage as manifests and pieces, and restore them."""
