"""This module looks for a Python crash that the user's shell script has hidden with exit code 0.

The worker does not add `set -e` to such a script, as only its author knows which lines may fail.
"""

import re

_RUNS_A_SCRIPT = re.compile(r"\b(ba|z)?sh\b|\bmake\b|(^|\s)\./")
_TRACEBACK = re.compile(r"(?m)^Traceback \(most recent call last\):\n(?: .*\n)+(\S.*)")


def last_error(command: str, output: str) -> str | None:
    """Return the last Python error in the output, if the command runs a shell script."""
    found = _TRACEBACK.findall(output) if _RUNS_A_SCRIPT.search(command) else []
    return next((line for line in reversed(found) if not line.startswith("BrokenPipe")), None)
