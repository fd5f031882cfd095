"""One attempt at a run, from its claim to its recorded end."""
