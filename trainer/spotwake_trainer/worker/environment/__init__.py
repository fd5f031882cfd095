"""These modules set up what the command runs in: its packages, its secrets and its hooks."""
