"""This module stops waiting for calls that can hang.

Service Bus's client ignores its own timeouts when the network drops packets silently.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from azure.core.exceptions import AzureError

Result = TypeVar("Result")


class NoAnswerError(AzureError):
    """The caller stopped waiting. The call itself may still be running."""


def call_unless(give_up: Callable[[], object], call: Callable[[], Result]) -> Result:
    """Return the call's result, or raise `NoAnswerError` if `give_up` returns true first.

    The call runs in a thread, which is left running in that case.
    """
    result: Future[Result] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(0.2)
        if not result.done() and give_up():
            raise NoAnswerError("No answer came in time")
    return result.result()


def call_with_timeout(seconds: float, call: Callable[[], Result]) -> Result:
    deadline = time.monotonic() + seconds
    return call_unless(lambda: time.monotonic() > deadline, call)
