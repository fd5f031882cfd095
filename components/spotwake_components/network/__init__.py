"""These modules declare the virtual network, and the private endpoints in it."""
