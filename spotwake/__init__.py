"""This package submits and follows training runs on a spotwake platform."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spotwake.client import Client
    from spotwake.errors import SpotwakeError
    from spotwake.model.connection import Connection
    from spotwake.model.request import Request
    from spotwake.model.run import Run

__all__ = ["Client", "Connection", "Request", "Run", "SpotwakeError"]

_HOMES = {
    "Client": "client",
    "Connection": "model.connection",
    "Request": "model.request",
    "Run": "model.run",
    "SpotwakeError": "errors",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use: the Azure SDKs are slow to import, and `--help` needs none of them.
    if name not in _HOMES:
        raise AttributeError(f"module 'spotwake' has no attribute {name!r}")
    return getattr(import_module(f"spotwake.{_HOMES[name]}"), name)
