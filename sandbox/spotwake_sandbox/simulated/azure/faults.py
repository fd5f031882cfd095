"""These wrappers make an HTTP service go down, throttle, or drop packets."""

import re
import time
from collections.abc import Callable
from typing import NoReturn

from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.simulated.servers import Call, Reply

_LONGEST_SILENCE_SECONDS = 600


def faulty(
    conditions: Conditions, service: str, handle: Callable[[Call], object]
) -> Callable[[Call], object]:
    def serve(call: Call) -> object:
        match getattr(conditions, service):
            case "down":
                raise ConnectionError
            case "silent":
                _never_answer(lambda: getattr(conditions, service) == "silent")
            case "throttled" if service == "blob":
                return Reply(503, b"", {"x-ms-error-code": "ServerBusy"})
            case "throttled":
                return Reply(429, b"{}", {"Retry-After": "1"})
        return handle(call)

    return serve


def holding(
    conditions: Conditions, held: list[str], handle: Callable[[Call], object]
) -> Callable[[Call], object]:
    """Stop chosen requests just before or after they take effect, and never answer them."""

    def serve(call: Call) -> object:
        pattern, line = conditions.hold_blob, f"{call.method} {call.parts[-1]}"
        if not (pattern and re.search(pattern, f"{line} {call.body[:100_000]!r}")):
            return handle(call)
        if conditions.hold_after:
            handle(call)
        held.append(line)
        _never_answer(lambda: conditions.hold_blob == pattern)

    return serve


def _never_answer(lasts: Callable[[], bool]) -> NoReturn:
    deadline = time.monotonic() + _LONGEST_SILENCE_SECONDS
    while lasts() and time.monotonic() < deadline:
        time.sleep(0.1)
    raise ConnectionError
