"""These modules compare what spotwake and an expert's script waste on Spot, as money."""
