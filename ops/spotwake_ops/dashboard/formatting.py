"""This module gives the templates the words and the number formats that the commands use."""

from datetime import datetime
from urllib.parse import urlencode

from flask import request
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from rich.filesize import decimal

from spotwake.durations import duration
from spotwake.model.run import now
from spotwake.validation import shortened
from spotwake_ops.output import comparison, file_lists, report_view, views


def install(environment: Environment) -> None:
    environment.undefined = StrictUndefined
    environment.finalize = _as_text
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters |= {
        "age": _age,
        "thousands": "{:,}".format,
        "dollars": report_view.dollars,
        "duration": duration,
        "kept_because": file_lists.KEPT_BECAUSE.get,
        "moment": _moment,
        "node_names": views.node_names,
        "number": views.number,
        "resume_check": views.resume_check,
        "shortened": shortened,
        "size": decimal,
        "state": comparison.shown_state,
    }
    environment.globals |= {"here_with": _here_with, "usage": views.usage_lines}


def _as_text(value: object) -> object:
    """Escape control characters, which could reorder the page's text. Show None as a dash."""
    if value is None:
        return "\N{EN DASH}"
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return views.printable(str(value)) if is_plain else value


def _moment(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M}"


def _age(at: datetime) -> str:
    return duration(max(0, (now() - at).total_seconds()))


def _here_with(**changes: object) -> str:
    """Return this page's address with some of its query changed. None removes a key."""
    query = {key: value for key, value in (request.args.to_dict() | changes).items() if value}
    return f"{request.path}?{urlencode(query)}"
