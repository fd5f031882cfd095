"""This package submits and follows runs from Python."""

from spotwake.client.client import Client

__all__ = ["Client"]
