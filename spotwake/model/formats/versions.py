"""Each stored JSON document has a format number, by which a release that is too old knows it."""

import json
import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from spotwake.errors import SpotwakeError
from spotwake.validation import describe, shortened

FORMAT = 3
"""Records, messages, the connection and the controller's report have this format.

It is raised whenever an earlier release would misread one of them. `migrations` reads older ones.
"""

Model = TypeVar("Model", bound=BaseModel)


class LaterFormatError(SpotwakeError):
    """A later release wrote the document, so it is not damaged and must be left alone."""


def parse(model: type[Model], text: str | bytes, what: str) -> Model:
    """Read a document whose `format` field says which release can understand it."""
    return validate(model, load(text, what), what)


def load(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SpotwakeError(f"{what} is not JSON: {error}") from None


def validate(model: type[Model], document: object, what: str) -> Model:
    known = model.model_fields["format"].default
    found = str(document.get("format")) if isinstance(document, dict) else ""
    # As a float, since Python refuses to make an int of thousands of digits.
    if re.fullmatch(r"\s*\+?\d+(\.\d*)?\s*", found) and float(found) > known:
        raise LaterFormatError(
            f"{what} has format {shortened(found)}, and this release reads up to format {known}. "
            "Upgrade spotwake."
        )
    try:
        return model.model_validate(document)
    except ValidationError as error:
        mistakes = "".join(f"\n  {line}" for line in describe(error, model))
        raise SpotwakeError(f"{what} is not valid:{mistakes}") from None
