"""Results go to stdout, messages to stderr, and the outcome into the exit code."""

import json
import sys

FAILED = 1
TIMED_OUT = 3
UNREACHABLE = 4
INTERRUPTED = 130


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)
