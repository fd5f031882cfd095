"""These modules provide the worker's own libraries, and so need only the standard library."""
