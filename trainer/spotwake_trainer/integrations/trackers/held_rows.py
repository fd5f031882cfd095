"""This module keeps the row that an offline W&B run holds back from its file.

Values that are logged with `step=` reach the file only once a later step is logged. A checkpoint
therefore lacks its own step's row, which the next attempt does not train again.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_NAME = "spotwake-held-rows.jsonl"


class HeldRows:
    """HeldRows copies the numbers of W&B's unwritten row to a file in the run's folder."""

    def __init__(self, folder: Path, run_id: str) -> None:
        earlier = sorted(folder.parent.glob(f"offline-run-*-{run_id}/{_NAME}"))
        self._step, self._values = _last_row(earlier[-1]) if earlier else (None, {})
        self._file = (folder / _NAME).open("a", buffering=1)
        self._is_holding = False
        # This attempt may be evicted too, before it logs anything.
        self._note(self._step, self._values)

    def before_logging(
        self, log: Callable[..., None], values: Mapping[str, Any], step: int | None, commit: bool
    ) -> None:
        """Log the last attempt's unwritten row if `step` is past it, and record the new row."""
        if self._step is not None and step is not None and step > self._step:
            log(self._values, step=self._step)
        self._step = None
        self._note(None if commit else step, _numbers_in(values))

    def close(self) -> None:
        """Record that W&B has written all of its rows, and close the file."""
        self._note(None, {})
        self._file.close()

    def _note(self, step: int | None, values: dict[str, Any]) -> None:
        if step is not None or self._is_holding:
            self._file.write(json.dumps([step if step is None else int(step), values]) + "\n")
        self._is_holding = step is not None


def _numbers_in(values: Mapping[str, Any]) -> dict[str, Any]:
    numbers = {}
    for name, value in values.items():
        with suppress(TypeError, ValueError, RuntimeError):  # as for a tensor of several numbers
            number = value.item() if hasattr(value, "item") else value
            if isinstance(name, str) and isinstance(number, int | float):
                numbers[name] = number
    return numbers


def _last_row(file: Path) -> tuple[int | None, dict[str, Any]]:
    step, row = None, dict[str, Any]()
    with file.open() as lines:
        for line in (each for each in lines if each.endswith("\n")):
            own_step, values = json.loads(line)
            step, row = own_step, (row | values if own_step == step else values)
    return step, row
