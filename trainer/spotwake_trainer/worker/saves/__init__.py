"""The checkpoint folder: restored before an attempt, and published as it changes."""
