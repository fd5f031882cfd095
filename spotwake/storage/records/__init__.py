"""These modules store the runs' records, their heartbeats, and the indexes over them."""
