"""These functions tell Azure's failures apart, and explain them to users."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from azure.core.exceptions import AzureError, ClientAuthenticationError, HttpResponseError
from azure.servicebus.exceptions import (
    MessageSizeExceededError,
    MessagingEntityDisabledError,
    MessagingEntityNotFoundError,
    ServiceBusAuthenticationError,
    ServiceBusAuthorizationError,
)

from spotwake.errors import SpotwakeError

_TIMED_OUT, _THROTTLED = 408, 429
_PERMANENT_IN_SERVICE_BUS = (
    MessageSizeExceededError,
    MessagingEntityDisabledError,
    MessagingEntityNotFoundError,
)


def is_outage(error: BaseException) -> bool:
    """Return whether the service was out of reach, busy or broken, and did not just refuse."""
    if not isinstance(error, AzureError) or isinstance(error, _PERMANENT_IN_SERVICE_BUS):
        return False
    status = _status_of(error)
    said_no = 400 <= status < 500 and status not in (_TIMED_OUT, _THROTTLED)
    return not (said_no or _lacks_a_role(error) or _cannot_sign_in(error))


def is_transient(error: BaseException) -> bool:
    """Return whether the call may work later. New roles and federations take minutes to apply."""
    return is_outage(error) or _lacks_a_role(error) or _cannot_sign_in(error)


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn an Azure SDK failure during `action` into a cause and a remedy."""
    try:
        yield
    except AzureError as error:
        raise SpotwakeError(f"Cannot {action}: {explain(error)}") from error


def explain(error: AzureError) -> str:
    cause = first_line(error).rstrip(".")
    if is_closed_network(error):
        return (
            f"the storage account admits only its own network ({cause}). Connect to that network, "
            "as by VPN, and check that the account's host name resolves to a private address."
        )
    if _lacks_a_role(error):
        return (
            f"access was refused ({cause}). The stack's `operators` setting says who has access, "
            "and a new role takes up to ten minutes to apply."
        )
    if _cannot_sign_in(error):
        return f"sign-in failed ({cause}). Run `az login`, or check the AZURE_* variables."
    return f"{cause}. Check that the stack is deployed and can be reached."


def is_closed_network(error: BaseException | None) -> bool:
    """Return whether the storage account's firewall has refused the request.

    A missing role gives the same status, but the code AuthorizationPermissionMismatch.
    """
    return getattr(error, "error_code", None) == "AuthorizationFailure"


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def without_queries(text: str) -> str:
    """Remove each URL's query, which can be a signature."""
    return re.sub(r"(/[^\s?/]*)\?\S+", r"\1", text)


def _lacks_a_role(error: BaseException) -> bool:
    refusals = (ServiceBusAuthenticationError, ServiceBusAuthorizationError)
    return isinstance(error, refusals) or _status_of(error) == 403


def _cannot_sign_in(error: BaseException) -> bool:
    causes = (error, getattr(error, "inner_exception", None))
    return any(isinstance(cause, ClientAuthenticationError) for cause in causes)


def _status_of(error: BaseException) -> int:
    return (error.status_code or 0) if isinstance(error, HttpResponseError) else 0
