"""These modules show results and messages."""
