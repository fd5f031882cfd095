"""This package is the `spotwake` command."""
