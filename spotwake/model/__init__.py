"""These modules define the documents that spotwake stores and sends. None talks to a service."""
