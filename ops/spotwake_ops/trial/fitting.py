"""This module adapts a request to this machine, and refuses what only a platform can provide."""

import logging
import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from spotwake.client.checks import launch_checks
from spotwake.errors import SpotwakeError
from spotwake.model.fields.files import is_local
from spotwake.model.request import Request

log = logging.getLogger("spotwake.trial")

_PLATFORM_ONLY_KEYS = {
    *("queue", "hold_nodes", "retries", "max_unsaved_evictions", "max_cost"),
    *("deadline", "expected_runtime", "priority", "after", "gpus", "image", "gpu_idle_timeout"),
}


def fitted(request: Request) -> Request:
    """Return the request as it is run here. Refuse a request whose meaning would change here."""
    if request.start_from:
        raise SpotwakeError(
            f"start_from: the checkpoint of {request.start_from} is on a platform, which "
            "`spotwake run` does not contact. Add `--set start_from=` to begin from nothing."
        )
    if request.code and not is_local(request.code):
        raise SpotwakeError("code: only a folder can be run here. Name one with `--set code=PATH`.")
    for name, source in request.inputs.items():
        if lacking := _why_unavailable(source):
            raise SpotwakeError(
                f"inputs.{name}: {lacking}. Name a copy or a sample on this machine with "
                f"`--set inputs.{name}=PATH`."
            )
    for name in request.secrets:
        if name not in os.environ:
            raise SpotwakeError(
                f"secrets: here they come from variables of the same name, and {name} is not set. "
                f"Run `export {name}=...` first."
            )
    launch_checks.check([request], gpus=1)
    _check_the_python(request)
    given = request.model_dump(exclude_defaults=True)
    if ignored := sorted(_PLATFORM_ONLY_KEYS & given.keys()):
        log.warning("Ignored on this machine: %s.", ", ".join(ignored))
    defaults = {name: getattr(Request(command="true"), name) for name in ignored}
    # Whoever tries a script wants its error at once, and not three times.
    # This machine's GPUs cost nothing by the hour, and other programs can use them too.
    return request.model_copy(update=defaults | {"retries": 0, "gpu_idle_timeout": 0})


def _why_unavailable(source: str) -> str | None:
    if is_local(source):
        return None
    url = urlsplit(source)
    if url.scheme not in ("hf", "https", "s3"):
        return "it is stored on a platform, which `spotwake run` does not contact"
    if (url.hostname or "").endswith(".blob.core.windows.net") and "sig" not in parse_qs(url.query):
        return "a Blob URL without a signature is read as the platform's worker, which is not here"
    return None


def _check_the_python(request: Request) -> None:
    """Check spotwake's own Python, which takes the place of the image's Python in a trial."""
    if request.requirements and not find_spec("pip"):
        raise SpotwakeError(
            f"requirements: {sys.executable} has no pip to install them with. Give it one, as "
            "with `python3 -m ensurepip`, or leave them out with `--set requirements=`."
        )
    usual, ours = shutil.which("python3"), Path(sys.executable).parent
    if usual and "PATH" not in request.env and Path(usual).parent.resolve() != ours.resolve():
        log.warning(
            "The command gets spotwake's own Python, in %s, and not %s. If your libraries are in "
            "that one, install spotwake there.",
            ours,
            usual,
        )
