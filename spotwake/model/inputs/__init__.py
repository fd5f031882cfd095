"""These modules parse what a request points at: input addresses and requirements files."""
