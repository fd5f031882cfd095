"""The documents that spotwake stores and sends. Nothing here talks to a service."""
