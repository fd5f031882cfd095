"""The worker's own libraries, and archives of packages. This needs only the standard library."""
