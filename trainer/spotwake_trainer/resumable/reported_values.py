"""This module passes every value that a training reports on to the worker."""

import json
import time
from collections import defaultdict
from pathlib import Path

import torch

_MOST_HELD = 5000
_MOST_BYTES = 1024**3


class ReportedValues:
    """ReportedValues buffers values, since reading a tensor waits for the GPU.

    Each `write` appends all buffered values to the file as one line.
    """

    def __init__(self, file: Path, training: str, first_step: int) -> None:
        self._file, self._training, self._first_step = file, training, first_step
        self._held: list[tuple[str, int, float | torch.Tensor, float]] = []
        self._has_told_of_a_step = False

    @property
    def is_full(self) -> bool:
        return len(self._held) >= _MOST_HELD

    def add(self, name: str, step: int, value: float | torch.Tensor) -> None:
        self._held.append((name, step, value, time.time()))

    def write(self, step: int, *, is_the_last: bool) -> None:
        held, self._held = self._held, []
        step = max([step, *(each[1] for each in held)])
        has_stepped = step > self._first_step
        if not (held or is_the_last or has_stepped != self._has_told_of_a_step):
            return
        self._has_told_of_a_step = has_stepped
        numbers = as_numbers([each[2] for each in held])
        values = [(*each[:2], number, each[3]) for each, number in zip(held, numbers, strict=True)]
        line = {"training": self._training, "first_step": self._first_step, "step": step}
        with self._file.open("ab") as file:
            if file.tell() > _MOST_BYTES:
                raise OSError("they have filled 1 GiB")
            file.write(json.dumps(line | {"values": values}).encode() + b"\n")


def as_numbers(values: list[float | torch.Tensor]) -> list[float]:
    """Read all tensors of one device and type in a single transfer."""
    numbers = [0.0 if isinstance(each, torch.Tensor) else each for each in values]
    alike = defaultdict[object, dict[int, torch.Tensor]](dict)
    for index, value in enumerate(values):
        if isinstance(value, torch.Tensor):
            alike[value.device, value.dtype][index] = value
    for tensors in alike.values():
        for index, read in zip(tensors, torch.stack([*tensors.values()]).tolist(), strict=True):
            numbers[index] = float(read)
    return numbers
