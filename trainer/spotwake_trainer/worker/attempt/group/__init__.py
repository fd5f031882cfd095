"""These modules coordinate a node with the other nodes of its attempt."""
