"""These modules replay traces of Spot availability through the deadline policy and its rivals."""
