"""This module reads the request's fields whose text is given to a process, or shown to people."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

# Linux refuses a single argument or variable above 128 KiB.
MAX_TEXT_BYTES = 120_000


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _fits_a_process(text: str) -> str:
    if "\0" in text:
        raise ValueError("remove the NUL character")
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"longer than {MAX_TEXT_BYTES:,} bytes; move it to a file")
    return text


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("use letters, digits and underscores, and no digit first")
    if name.startswith("SPOTWAKE_"):
        raise ValueError("the worker sets the SPOTWAKE_ variables; choose another name")
    return name


def command(value: Any) -> Any:
    if value is None:
        return None
    words = [_as_text(word) for word in (value if isinstance(value, list) else [value])]
    if not words or not all(isinstance(word, str) for word in words) or not words[0].strip():
        raise ValueError("give a line for the shell, or a list of a program and its arguments")
    words = [_fits_a_process(word) for word in words]
    return words if isinstance(value, list) else words[0]


def arguments(value: Any) -> Any:
    try:
        return command(value)
    except ValueError:
        raise ValueError("give the arguments as text, such as --resume, or as a list") from None


def without_controls(text: str) -> str:
    """Remove colour codes and control characters, and turn tabs and line breaks into spaces."""
    text = re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", re.sub(r"[\t-\r\u2028\u2029]+", " ", text))
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]", "", text)


Text = Annotated[str, BeforeValidator(_as_text), AfterValidator(_fits_a_process)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
