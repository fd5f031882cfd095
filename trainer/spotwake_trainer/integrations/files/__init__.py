"""These modules keep restored files from misleading a script that runs again from its start."""
