"""This module reads the request's fields that name files: inputs, outputs and requirements."""

import re
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from spotwake.model.fields import run_ids
from spotwake.model.inputs import sources

STORED = "spotwake:"
"""This prefix, followed by a hash, replaces a local path once that has been uploaded."""


def is_local(source: str) -> bool:
    return not source.startswith(STORED) and "://" not in source


def source(text: str) -> str:
    if text.startswith(sources.RUN):
        run_ids.run_id(sources.run_source(text).run)
    elif text.startswith(sources.HUB):
        sources.hub_source(text)
    elif "://" in text:
        url = urlsplit(text)
        if url.scheme not in ("https", "s3") or not url.hostname:
            raise ValueError(
                "give a local path, or a URL that begins with https://, s3://, hf:// or run://"
            )
        if url.username:
            raise ValueError(
                "a request is stored as plain text, so leave credentials out of the URL"
            )
    return text


def input_name(name: str) -> str:
    parts = name.removeprefix("./").removesuffix("/").split("/")
    if len(parts) > 10 or not all(re.fullmatch(r"\w[\w .-]{0,59}", part) for part in parts):
        raise ValueError(
            "this becomes a folder's name, so use up to 60 letters, digits, dots, - and _, or "
            "give a path inside the working folder, such as data/train"
        )
    return name


def requirements(value: Any) -> Any:
    entries = value if isinstance(value, list) else [value]
    if value is not None and not all(isinstance(entry, str) for entry in entries):
        raise ValueError("give the path of a requirements file, or a list of packages")
    return value


def listed(value: Any) -> Any:
    return [path.strip() for path in value.split(",")] if isinstance(value, str) else value


def in_the_working_folder(text: str) -> str:
    path = PurePosixPath(text.replace("\\", "/"))
    if not text.strip() or path.is_absolute() or ".." in path.parts or text.startswith(("~", "$")):
        raise ValueError("give a path inside the working folder, such as `out`")
    if re.search(r"[*?]", text):
        raise ValueError("patterns are not supported; name the folder, or `.` for all of it")
    return str(path)
