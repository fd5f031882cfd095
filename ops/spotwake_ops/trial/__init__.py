"""These modules are `spotwake run`, which runs a request under the real worker on this machine."""
