"""These modules decide the order in which runs start, and the capacity that a deadline needs."""
