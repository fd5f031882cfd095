"""Reading the versioned JSON documents that spotwake stores."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from spotwake.errors import SpotwakeError
from spotwake.model.validation import describe

Model = TypeVar("Model", bound=BaseModel)


def parse(model: type[Model], text: str | bytes, what: str) -> Model:
    """Read a document whose `format` field says which release can understand it."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SpotwakeError(f"{what} is not JSON: {error}") from None
    return validate(model, document, what)


def validate(model: type[Model], document: object, what: str) -> Model:
    known = model.model_fields["format"].default
    found = document.get("format") if isinstance(document, dict) else None
    if str(found).isdecimal() and int(str(found)) > known:
        raise SpotwakeError(
            f"{what} has format {found}, and this release reads up to format {known}. "
            "Upgrade spotwake."
        )
    try:
        return model.model_validate(document)
    except ValidationError as error:
        mistakes = "".join(f"\n  {line}" for line in describe(error, model))
        raise SpotwakeError(f"{what} is not valid:{mistakes}") from None
