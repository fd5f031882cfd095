"""This module parses input addresses that name another run or the Hugging Face hub."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

RUN = "run://"
HUB = "hf://"

_NAME = r"\w(?:[\w.-]{0,94}\w)?"
# This repeats the grammar of huggingface_hub, which the submitter need not have installed.
_ON_THE_HUB = re.compile(
    rf"""
    (?:(?P<kind>model|dataset|space)s/)?+
    (?!(?:model|dataset|space|kernels?|buckets?)/)
    (?P<repo>{_NAME}/{_NAME})
    (?:@(?P<revision>refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?
    (?P<path>(?:/[^/]+)*)/*
    """,
    re.VERBOSE | re.ASCII,
)


@dataclass(frozen=True)
class RunSource:
    """A `RunSource` names a run's outputs, or its newest checkpoint."""

    run: str
    checkpoint: bool


@dataclass(frozen=True)
class HubSource:
    """A `HubSource` names a repository on the hub, or one file or folder in it."""

    kind: str
    repo: str
    revision: str
    path: str


def run_source(address: str) -> RunSource:
    run, _, rest = address.removeprefix(RUN).rstrip("/").partition("/")
    if rest not in ("", "checkpoint"):
        raise ValueError("write run://RUN for its outputs, or run://RUN/checkpoint")
    return RunSource(run, checkpoint=bool(rest))


def hub_source(address: str) -> HubSource:
    match = _ON_THE_HUB.fullmatch(address.removeprefix(HUB))
    if not match or re.search(r"--|\.\.|\.git$", match["repo"]):
        raise ValueError("write it as hf://[datasets/]OWNER/NAME[@REVISION][/PATH]")
    revision, path = unquote(match["revision"] or "main"), match["path"].lstrip("/")
    # An HTTP client would resolve `.` and `..`, and so request a different path.
    if {".", ".."} & {*revision.split("/"), *path.split("/")}:
        raise ValueError("leave . and .. out of the revision and the path")
    return HubSource(match["kind"] or "model", match["repo"], revision, path)
