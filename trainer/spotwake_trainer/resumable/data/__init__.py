"""These modules save and restore a training's position in its data."""
