"""This package chooses the instants: captured states of the files, to upload as checkpoints."""
