"""These modules compare Azure's regions and zones by price and by Spot capacity."""
