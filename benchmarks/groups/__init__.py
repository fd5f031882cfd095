"""These modules replay Spot traces through groups that keep their surviving nodes, or do not."""
