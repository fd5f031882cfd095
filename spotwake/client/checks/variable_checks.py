"""This module refuses `${{ }}` variables and unusable `resume_args`.

It also warns of secrets in plain text.
"""

import logging
import re
from collections.abc import Sequence

from spotwake.errors import SpotwakeError
from spotwake.model.fields.resume_arguments import command_with
from spotwake.model.request import Request
from spotwake.validation import some_of

log = logging.getLogger(__name__)

_OF_ANOTHER_TOOL = re.compile(r"(?<!\$)\$\{\{\s*([\w.-]+)[^{}]*\}\}")
_SIGNED = re.compile(r"(?i)://.*[?&](sig|(x-amz-|x-goog-)?signature|token)=(?!\$\{)")
_HAS_A_PASSWORD = re.compile(r"://[^/\s:@]*:[^/\s@$]+@")
_HOLDS_A_SECRET = re.compile(r"(^|_)(TOKEN|PASSWORD|SECRET|(API|ACCESS|SECRET)_KEY)$")


def check(requests: Sequence[Request]) -> None:
    for request in requests:
        for key, text in _texts_in(request):
            _check(key, text)
        if request.command and request.resume_args:  # this raises if they cannot be added
            command_with(request.command, request.resume_args)
    for name, source in requests[0].inputs.items():
        if _SIGNED.search(source):
            log.warning(
                "inputs.%s: its signature is stored as plain text. Put what follows the `?` into a "
                "secret, and end the address with `?${NAME}`.",
                name,
            )
    in_plain_text = {
        name
        for request in requests
        for name, value in request.env.items()
        if (_HOLDS_A_SECRET.search(name) and re.fullmatch(r"[^\s$<\[]{12,}", value))
        or _HAS_A_PASSWORD.search(value)
    }
    if in_plain_text:
        log.warning(
            "`env` is stored as plain text, and is not masked in the log. Use `secrets` for %s.",
            some_of(sorted(in_plain_text)),
        )


def _texts_in(request: Request) -> list[tuple[str, str]]:
    texts = [(f"env.{name}", value) for name, value in request.env.items()]
    texts += [(f"inputs.{name}", source) for name, source in request.inputs.items()]
    for key in ("command", "resume_args", "requirements"):
        value = getattr(request, key) or []
        texts += [(key, text) for text in ([value] if isinstance(value, str) else value)]
    return texts


def _check(key: str, text: str) -> None:
    if found := _OF_ANOTHER_TOOL.search(text):
        name = found[1].rpartition(".")[2]
        raise SpotwakeError(
            f"{key}: {found[0][:80]} is another tool's syntax, and nothing would fill it in. Write "
            f"${{{name}}}, and give {name} under `env` or `secrets`."
        )
