"""These modules get a node ready for the command: its checkpoint, code, inputs and packages."""
