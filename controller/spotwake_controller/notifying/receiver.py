"""This module posts to the webhook. Its address is a secret, so no error or answer is quoted."""

from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import responses

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from spotwake.azure.timeouts import NoAnswerError, call_with_timeout
from spotwake_controller.notifying.bodies import body_for
from spotwake_controller.notifying.message import Message

_ABOUT_THE_BODY = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)
_LONGEST_WAIT_SECONDS = 3600


@dataclass(frozen=True)
class DeliveryFailure:
    """A delivery failure says why a message has not been accepted."""

    cause: str
    wait_seconds: float = 0
    """The receiver has asked for this long a pause, with Retry-After."""
    is_about_the_body: bool = False


@dataclass(frozen=True)
class Receiver:
    """The receiver is the server at the stack's webhook address."""

    url: str = field(repr=False)
    stack: str
    timeout_seconds: float = 15

    def send(self, message: Message) -> DeliveryFailure | None:
        body = body_for(self.url, message, self.stack)
        try:
            # The library's own timeout is for each read, and not for the whole answer.
            return call_with_timeout(self.timeout_seconds, lambda: self._post(body))
        except (NoAnswerError, requests.Timeout):
            return DeliveryFailure(f"it gives no answer within {self.timeout_seconds:g} s")
        except requests.exceptions.SSLError:
            return DeliveryFailure("its certificate is not trusted, or it does not speak TLS")
        except Exception as error:  # the error's text would have the address in it
            return DeliveryFailure(f"it cannot be reached ({type(error).__name__})")

    def _post(self, body: object) -> DeliveryFailure | None:
        # A redirect could lead anywhere, and most turn the request into a GET without its body.
        with requests.post(
            self.url, json=body, timeout=self.timeout_seconds, allow_redirects=False, stream=True
        ) as answer:
            status, wait = answer.status_code, 0.0
            if HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES:
                return None
            with suppress(InvalidHeader):
                wait = Retry().parse_retry_after(answer.headers.get("Retry-After", "0"))
            cause = f"it answers {status} {responses.get(status, '')}".strip()
            if answer.is_redirect:
                cause += ", and redirects are not followed"
            return DeliveryFailure(
                cause, min(wait, _LONGEST_WAIT_SECONDS), status in _ABOUT_THE_BODY
            )
