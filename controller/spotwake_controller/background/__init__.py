"""These modules hold the controller's slow periodic tasks, each of which has its own thread."""
