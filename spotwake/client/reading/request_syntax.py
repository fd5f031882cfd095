"""This module parses a request's YAML or JSON.

It keeps each value as it was typed, and names the line of each mistake.
"""

import json
from collections.abc import Iterable
from typing import Any

import yaml

from spotwake.client.checks.command_checks import join_folded_lines
from spotwake.model.request import MAX_REQUEST_BYTES

_REMEDIES = {
    "mapping values are not allowed": "a value that has `: ` in it needs quotes, or the line is "
    "indented too far",
    "found character '\\t'": "indent with spaces, and not with tabs",
    "found character": "a value that begins with this character needs quotes",
    "found undefined alias": "a value that begins with * needs quotes",
    "found unknown escape": "inside double quotes a backslash must be doubled; use single quotes",
    "found unexpected end of stream": "a quote is opened here and never closed",
    "could not find expected ':'": "write it as `key: value`, or indent it if it continues a value",
    "expected <block end>": "its indent differs from those above, or text follows a closing quote",
    "expected ',' or": "a bracket is opened here and not closed, or a comma is missing",
    "but found another document": "a request is one document; remove this `---`",
}
# YAML notices these mistakes only further on, so the error names the line where they begin.
_NOTICED_LATE = (
    "found unexpected end of stream",
    "could not find expected ':'",
    "expected ',' or",
)


def parse(text: str) -> Any:
    """Return the parsed JSON or YAML, or raise ValueError with the line and the remedy."""
    try:
        # Numbers stay as typed, so that `VERSION: 1.10` does not reach the command as 1.1.
        return json.loads(
            text, parse_float=str, parse_int=str, object_pairs_hook=_mapping_with_unique_keys
        )
    except json.JSONDecodeError as as_json:
        try:
            return yaml.load(text, _TextLoader)
        except yaml.MarkedYAMLError as as_yaml:
            if text.lstrip().startswith("{") and text.lstrip("{ \t\r\n").startswith('"'):
                raise ValueError(f"line {as_json.lineno}: {as_json.msg}") from None
            raise ValueError(_explained(as_yaml, text)) from None


def _explained(error: yaml.MarkedYAMLError, text: str) -> str:
    problem = error.problem or ""
    mark = error.problem_mark
    if problem.startswith(_NOTICED_LATE) and error.context_mark:
        mark = error.context_mark
    lines = text.splitlines()
    number = min(mark.line + 1 if mark else 1, len(lines))
    remedy = next(
        (words for start, words in _REMEDIES.items() if problem.startswith(start)), problem
    )
    for near in range(number, max(number - 2, 0), -1):
        if "\u00a0" in lines[near - 1]:
            number, remedy = near, "it has a no-break space; type an ordinary one"
    if lines[number - 1].startswith("```"):
        remedy = "remove the Markdown fence"
    return f"line {number}: {remedy}"


def _mapping_with_unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise ValueError("a key must be text; put quotes around anything in braces")
        if key in mapping:
            raise ValueError(f"the key {key!r} appears twice; keep one")
        mapping[key] = value
    return mapping


class _TextLoader(yaml.BaseLoader):
    """This YAML loader keeps every value as text, and limits how far aliases can expand a file."""

    _repeated_characters = 0

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._text = text

    def construct_document(self, node: yaml.Node) -> Any:
        for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
            if key.value == "command" and isinstance(value, yaml.ScalarNode):
                self._mend_folding(value)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                line = key.start_mark.line + 1
                raise ValueError(f"line {line}: the key {key.value!r} appears twice; keep one")
            seen.add(str(key.value))
        return _mapping_with_unique_keys(self.construct_pairs(node, deep))

    def construct_scalar(self, node: Any) -> Any:
        if node.style is None and node.value in ("null", "Null", "NULL", "~"):
            return None
        return node.value

    def compose_node(self, parent: Any, index: Any) -> Any:
        # Aliases can blow a small file up to gigabytes.
        alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if alias:
            if not isinstance(node, yaml.ScalarNode):
                raise ValueError("an alias may stand only for a single value; write the list out")
            self._repeated_characters += len(node.value)
            if self._repeated_characters > MAX_REQUEST_BYTES:
                raise ValueError("its aliases make it larger than 1 MiB; move the bulk to a file")
        return node

    def _mend_folding(self, node: yaml.ScalarNode) -> None:
        """Undo YAML's joining of lines, after which a backslash would escape a space."""
        lines = self._text[node.start_mark.index : node.end_mark.index].rstrip().splitlines()
        first = node.start_mark.line + 1
        if node.style == ">":
            lines, first = lines[1:], first + 1
        # An empty line is how such a value separates commands on purpose.
        is_folded = node.style in (None, ">") and len(lines) > 1 and all(map(str.strip, lines))
        if is_folded and not lines[0].startswith("&") and "<<" not in node.value:
            joined = join_folded_lines(lines, first) if "\n" not in node.value.strip() else None
            has_only_options = all(line.strip().startswith("-") for line in lines[1:])
            if joined and any(line.rstrip().endswith("\\") for line in lines):
                node.value = joined
            elif not joined and has_only_options:
                node.value = join_folded_lines(lines, first)
