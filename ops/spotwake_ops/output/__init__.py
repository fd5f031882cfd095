"""How results and messages are shown."""
