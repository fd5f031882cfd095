"""This module moves the pools and queues of a new project to where all its stacks inherit them.

The checkout's stack files are each complete. They are edited as text, which keeps their comments.
"""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

import yaml

_SHARED = ("pools", "queues")
_BLOCK = re.compile(rf"(?m)^  spotwake:({'|'.join(_SHARED)}):\n(?:    .*\n)+")
_LOCATION = re.compile(r"(?m)^  azure-native:location: .*\n")
_HEADING = """\
# Every stack inherits these settings, and its own file says only what differs.
config:
{location}  spotwake:defaults:
    value:
      # These people may submit to every stack, also to those that CI creates.
      # submitters: [{{id: OBJECT_ID, principalType: Group}}]
"""


def share(texts: Mapping[str, str]) -> dict[str, str]:
    """Move `dev`'s pools, queues and region to Pulumi.yaml, and return the changed files' texts.

    `prod` keeps only the settings of its pools and queues that differ from `dev`'s.
    """
    dev, prod = texts["Pulumi.dev.yaml"], texts["Pulumi.prod.yaml"]
    (location,) = _LOCATION.findall(dev)
    blocks = "".join(block[0].replace("spotwake:", "", 1) for block in _BLOCK.finditer(dev))
    shared = _HEADING.format(location=location) + textwrap.indent(blocks, " " * 4)

    def differences(block: re.Match[str]) -> str:
        key = f"spotwake:{block[1]}"
        own = _not_inherited(yaml.safe_load(block[0])[key], yaml.safe_load(dev)["config"][key])
        return textwrap.indent(yaml.safe_dump({key: own}), "  ") if own else ""

    return {
        "Pulumi.yaml": texts["Pulumi.yaml"] + shared,
        "Pulumi.dev.yaml": _BLOCK.sub("", dev).replace(location, ""),
        "Pulumi.prod.yaml": _BLOCK.sub(differences, prod),
    }


def _not_inherited(own: Any, inherited: Any) -> Any:
    if not (isinstance(own, dict) and isinstance(inherited, dict)):
        return own
    parts = {
        key: _not_inherited(value, inherited.get(key))
        for key, value in own.items()
        if value != inherited.get(key)
    }
    return {key: value for key, value in parts.items() if value != {}}
