"""Explaining Azure's failures to users."""

from collections.abc import Iterator
from contextlib import contextmanager

from azure.core.exceptions import AzureError, ClientAuthenticationError, HttpResponseError
from azure.servicebus.exceptions import (
    ServiceBusAuthenticationError,
    ServiceBusAuthorizationError,
)

from spotwake.errors import SpotwakeError


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn an Azure SDK failure during `action` into a cause and a remedy."""
    try:
        yield
    except AzureError as error:
        raise SpotwakeError(f"Cannot {action}: {explain(error)}") from error


def explain(error: AzureError) -> str:
    cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    inner = error.inner_exception
    if isinstance(error, ServiceBusAuthenticationError | ServiceBusAuthorizationError) or (
        isinstance(error, HttpResponseError) and error.status_code == 403
    ):
        return (
            f"access was refused ({cause}). The stack's `operators` setting says who has access, "
            "and a new role takes up to ten minutes to apply."
        )
    if isinstance(error, ClientAuthenticationError) or isinstance(inner, ClientAuthenticationError):
        return f"sign-in failed ({cause}). Run `az login`, or check the AZURE_* variables."
    return f"{cause}. Check that the stack is deployed and can be reached."
