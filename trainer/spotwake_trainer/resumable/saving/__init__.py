"""These modules decide when the helper saves, copy its state, and write the files."""
