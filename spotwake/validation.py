"""This module words the messages about mistakes in settings and requests."""

import difflib
import json
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a hint that names the closest known word, or lists them all if none is close."""
    by_folded = {name.casefold(): name for name in known}
    near = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if near:
        return f"did you mean {by_folded[near[0]]}?"
    return f"choose from {', '.join(by_folded.values())}" if by_folded else "there are none"


def mistake(key: str, value: object, remedy: str) -> str:
    return f"{key} = {shortened(json.dumps(value, default=str))}: {remedy}"


def shortened(text: str) -> str:
    return text if len(text) <= 80 else f"{text[:77]}..."


def describe(error: ValidationError, model: type[BaseModel]) -> list[str]:
    """Return one line for each mistake, with its key, its value and the remedy."""
    lines = []
    for problem in error.errors():
        path = [part for part in problem["loc"] if part != "[key]"]
        key = ".".join(map(str, path))
        remedy = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            # The value is left out: a misspelled key can hold a secret.
            known = _keys_at(model, path[:-1])
            lines.append(f"{key}: unknown key; {suggestion(str(path[-1]), known)}")
        elif problem["type"] == "missing":
            lines.append(f"{key}: required; add it")
        elif problem["type"] in ("model_type", "dict_type"):
            lines.append(f"{key or 'the top level'}: must be a mapping of keys to values")
        else:
            lines.append(mistake(key, problem["input"], remedy) if key else remedy)
    return lines


def models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in models_in(argument)]


def _keys_at(model: type[BaseModel], path: Sequence[str | int]) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    if not path:
        return list(fields)
    field = fields[str(path[0])]
    (inner,) = models_in(field.annotation)
    # In a list or a mapping of models, the next part of the path is the entry's index or name.
    in_collection = field.annotation not in (inner, inner | None)
    return _keys_at(inner, path[2 if in_collection else 1 :])


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Join the first `most` names for a message, and say how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shortened, names[:most])) + more
